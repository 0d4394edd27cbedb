"""Reports: results rendered as documents. Nothing here fits a model."""
