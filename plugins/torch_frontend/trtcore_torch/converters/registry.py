from trtcore.sdk import ConverterRegistry

converters = ConverterRegistry("torch")
