"""`winn-recall`: WiNN with a library of contexts, unsupervised concepts, and a Bayesian belief over both."""
