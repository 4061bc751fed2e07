"""The torch frontend of trtcore. `trtcore_torch.converters.converters` is its registry."""
