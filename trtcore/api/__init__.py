"""The functions that `trtcore` exports."""
