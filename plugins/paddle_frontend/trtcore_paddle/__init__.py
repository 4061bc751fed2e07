"""The Paddle frontend of trtcore. `trtcore_paddle.converters.converters` is its registry."""
