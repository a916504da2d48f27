"""A checkpoint as CTranslate2 reads it. Usage, in the peers' Python: to_ctranslate2.py MODEL FOLDER"""

import sys

import ctranslate2


class Converter(ctranslate2.converters.TransformersConverter):
    def load_model(self, model_class, model_name_or_path, **_):
        """The stock converter passes a keyword that transformers 4.55 does not know."""
        return model_class.from_pretrained(model_name_or_path)


if __name__ == "__main__":
    Converter(sys.argv[1]).convert(sys.argv[2], force=True)
