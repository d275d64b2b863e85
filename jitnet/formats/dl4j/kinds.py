"""Every kind of node that can be read, and what converts it."""

from collections.abc import Callable
from typing import TypeAlias

from jitnet.formats.dl4j import dense, images, norms, pools, reshaping, sequences, vertices
from jitnet.formats.dl4j.builder import Builder, Signal
from jitnet.formats.dl4j.description import FOLD, RECURRENT, UNFOLD

Converters: TypeAlias = dict[str, Callable[..., Signal]]  # each takes a Builder, a Node and inputs

OF_IMAGES: Converters = {
    "cnnloss": dense.loss_layer,
    "convolution": images.convolution,
    "cropping2d": images.cropping,
    "depthwiseconvolution2d": images.depthwise,
    "localresponsenormalization": norms.local_response,
    "poolhelpervertex": images.without_first_lines,
    "separableconvolution2d": images.separable,
    "subsampling": pools.of_image,
    "upsampling2d": images.upsampling,
    "zeropadding": images.padding,
}
OF_SEQUENCES: Converters = {
    **dict.fromkeys(RECURRENT, sequences.recurrent),
    "convolution1d": sequences.convolution,
    "cropping1d": sequences.cropping,
    "reversetimeseriesvertex": sequences.reverse,
    "rnnloss": dense.output_of_steps,
    "rnnoutput": dense.output_of_steps,
    "subsampling1d": pools.of_sequence,
    "zeropadding1d": sequences.padding,
}
# These can take a flat value whose cells are in another order than DL4J's.
OF_ANY_ORDER: Converters = {
    "activation": Builder.activation,
    "dense": dense.dense,
    "dropout": Builder.dropout,
    "output": dense.output,
    "cnntofeedforwardpreprocessor": reshaping.image_to_flat,
    "feedforwardtocnnpreprocessor": reshaping.flat_to_image,
    "tensorflowcnntofeedforwardpreprocessor": reshaping.image_to_flat,
}
# These are also told how their result is read.
RESHAPES: Converters = dict.fromkeys(("reshapepreprocessor", "reshapevertex"), reshaping.reshape)
OF_SEVERAL: Converters = {
    "elementwisevertex": vertices.element_wise,
    "l2vertex": vertices.distance,
    "mergevertex": vertices.merge,
}
CONVERTERS: Converters = {
    **OF_IMAGES,
    **OF_SEQUENCES,
    **OF_ANY_ORDER,
    **RESHAPES,
    **OF_SEVERAL,
    "batchnormalization": norms.batch_norm,
    "embedding": dense.embedding,
    "embeddingsequence": dense.embedding,
    "globalpooling": pools.of_all,
    "loss": dense.loss_layer,
    "repeatvector": reshaping.repeat,
    FOLD: reshaping.fold,
    UNFOLD: reshaping.unfold,
    "cnntornnpreprocessor": reshaping.unfold,
    "kerasflattenrnnpreprocessor": reshaping.sequence_to_flat,
    "duplicatetotimeseriesvertex": sequences.duplicate,
    "l2normalizevertex": vertices.normalize,
    "lasttimestepvertex": sequences.last_step,
    "scalevertex": vertices.scale,
    "shiftvertex": vertices.shift,
    "subsetvertex": vertices.subset,
}
FORMS = dict.fromkeys(OF_IMAGES, "image") | dict.fromkeys(OF_SEQUENCES, "sequence")
