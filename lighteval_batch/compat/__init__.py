"""lighteval's own interfaces, over this package's stages."""
