import torch

import trtcore

BATCH = trtcore.Dim("batch", min=1, opt=8, max=32)
LENGTH = trtcore.Dim("length", min=1, opt=128, max=512)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def padded_tokens(batch, length):
    """The first row is full; the others end at random places."""
    lengths = torch.randint(1, length + 1, (batch, 1))
    lengths[0] = length
    mask = (torch.arange(length) < lengths).long()
    return {"input_ids": torch.randint(1000, 20_000, (batch, length)) * mask, "attention_mask": mask}
