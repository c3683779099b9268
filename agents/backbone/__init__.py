"""The frozen CNN that WiNN and the baselines share."""
