"""What the user asks for, and the manifests and names that follow from it. No I/O."""
