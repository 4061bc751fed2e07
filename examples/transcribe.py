"""Transcribes a WAV file of 16-bit samples at 16 kHz with Whisper: python examples/transcribe.py speech.wav"""

import sys
import wave

import numpy as np
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

import trtcore
import trtcore_torch

NAME, RATE = "openai/whisper-tiny", 16000


def samples_in(path: str) -> np.ndarray:
    with wave.open(path) as file:
        if (file.getsampwidth(), file.getframerate()) != (2, RATE):
            sys.exit(f"{path} must have 16-bit samples at 16 kHz; `ffmpeg -i {path} -ar {RATE} out.wav` makes them")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
    return frames.mean(1, dtype=np.float32) / 32768


def main(path: str) -> None:
    samples = samples_in(path)
    processor, model = AutoProcessor.from_pretrained(NAME), AutoModelForSpeechSeq2Seq.from_pretrained(NAME)
    has_gpu = trtcore.gpu_count() > 0
    whisper = trtcore_torch.compile_generator(model, precision="fp16" if has_gpu else None, reference=not has_gpu)
    # Whisper hears 30 seconds at a time, and its timestamps say where to go on.
    is_long = len(samples) > 30 * RATE
    whole = {"truncation": False, "padding": "longest"} if is_long else {}
    inputs = processor(samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True, **whole)
    tokens = whisper.generate(**inputs, return_timestamps=is_long)
    print(processor.batch_decode(tokens, skip_special_tokens=True)[0].strip())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
