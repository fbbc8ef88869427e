"""Takes a model down one path. Each stage gives the next, and none calls back.

open     `opening.open_source` reads a spec, a run folder or an ONNX file, as a `Source`
bind     `Source.bind` gives an `Inference` the sizes of some data; a `Job` adds the training
compile  `Inference.engine` and `Job.start` hand the programs to a `Backend`
act      the runtime trains or predicts; `checking`, `emitting`, `exporting` and others do the rest
"""
