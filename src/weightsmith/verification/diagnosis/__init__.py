"""From "it differs" to the tensor and the mistake."""
