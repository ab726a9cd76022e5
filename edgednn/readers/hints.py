"""Advice on operators that users often have and that cannot be read, whatever the format."""

WITHOUT_ARG_MAX = (
    "Remove the final argmax, so that the model returns the scores that it reads. "
    "`edgednn run` and the board script name the class with the largest score."
)
WITHOUT_BOX_DECODING = "Save the model without it, and decode the boxes afterwards."
WITHOUT_RECURRENCE = "Use 1-D convolutions, such as Conv1D, in place of recurrent layers."
WITHOUT_SAMPLE_STATISTICS = "Use BatchNormalization, which costs nothing."
WITHOUT_UNKNOWN_LAYER = "Replace it with layers that `edgednn ops` lists, or end the model before it."
