//! Rows for the operators on signals, sequences, sparse tensors and boxes, and for those that sample images.

#[rustfmt::skip]
pub const ROWS: &[&str] = &[
    "dft($f(2,3), $f(2,3))", "dft($f(4), $f(4), inverse=True)",
    "stft($f(2,7), $f(4), n_fft=4, hop_length=2)",
    "stft($f(6), $f(3), n_fft=4, win_length=3, normalized=True, onesided=False)",

    "reverse_sequence($f(2,3,2), $i5(2))", "reverse_sequence($f(3,1,2), $v(2,3), seq_axis=0, batch_axis=-1)",
    "sequence_mask($f(3,2,2), $i4(2), mask_value=-1.5)", "sequence_mask($f(2,3), $p(2), axis=1)",
    "sliding_window($f(2,4,3), axis=1, window_shape=[2, 3], strides=[2, 1])", "nn.fifo_buffer($f(2,1), $f(2,4), axis=1)",
    "contrib_reverse_reshape($f(2,3,4), newshape=[-1, 0])", "matrix_set_diag($f(2,2,3), $f(2,2))",
    "matrix_set_diag($f(3,4), $f(4,3), k1=-1, k2=2)",
    "searchsorted($f(3), $f(2,2))", "searchsorted($f(2,3), $f(2,1), right=True)",
    "unique($f(4))", "unique($i3(5), sorted=False, return_counts=True)", "invert_permutation($v(2,0,-2))",
    "unravel_index($i9(3), $v(2,5))", "checked($f(3), True)",

    "fast_exp($f(3))", "fast_erf($f(3))", "fast_tanh($f(3))", "nn.fast_softmax($f(2,3))",
    r#"onnx.default_input($f(2,3), name="w")"#,
    r#"annotation.cast_hint($f(3), dtype="int8")"#, "fixed_point_multiply($n99(4), multiplier=1500000000, shift=-2)",
    "fixed_point_multiply_per_axis($n99(2,3), $i2000000000(3), $i3(3), $i3(3), is_lshift_required=True, axes=[1])",

    "dyn.expand_dims($f(2,3), $n3(), num_newaxis=2)", "dyn.squeeze($f(1,2,1), $v(-1,0))", "dyn.tile($f(2,3), $v(2))",
    "dyn.tile($f(2), $v(2,3))", "dyn.nn.pad($f(2,3), $i3(2,2), $f())",
    r#"dyn.nn.pad($f(4), $i3(1,2), 0f, pad_mode="reflect")"#, "dyn.one_hot($i3(2), $f(), $f(), $v(3))",
    "dyn.one_hot($i3(2), $f(), $f(), 3, axis=0)", "dyn.topk($f(2,3), $v(2))",
    "dyn.image.resize2d($f(1,2,2,3), $v(3,2), $u(4))", "dyn.nn.upsampling($f(1,1,2,3), $p(), 2f)",
    r#"dyn.nn.upsampling3d($f(1,1,2,1,2), $p(), 1f, 2f)"#,

    "nn.adaptive_max_pool1d($f(1,2,5), output_size=[2])", "nn.adaptive_max_pool3d($f(1,1,3,2,3), output_size=[2, 1, 2])",
    "nn.adaptive_avg_pool3d($f(1,1,3,2,3), output_size=[2, 1, 2])",
    "nn.adaptive_max_pool3d_grad($f(1,1,2,2,2), $f(1,1,3,2,3), output_size=[2])",
    "nn.adaptive_avg_pool3d_grad($f(1,1,2,2,2), $f(1,1,3,2,3), output_size=[2])",
    "nn.adaptive_max_pool3d_select($f(1,1,3,2,3), $f(1,1,3,2,3), output_size=[2])",
    "nn.space_to_batch_nd($f(1,3,2), block_shape=[2, 2], paddings=[[1, 0], [0, 2]], pad_value=1.5)",
    "nn.batch_to_space_nd($f(4,2,3), block_shape=[2], crops=[[0, 1]])", "nn.dilate($f(2,3), strides=[2, 3])",
    "image.resize1d($f(1,2,3), size=[5])", r#"image.resize3d($f(1,2,2,3,2), size=[3, 1, 2], layout="NDHWC")"#,
    "nn.upsampling3d($f(1,1,2,1,2), scale_d=2, scale_h=1, scale_w=1.5)",

    "image.affine_grid($f(1,2,3), target_shape=[2, 3])", "image.grid_sample($f(2,2,3,3), $f(2,2,1,3))",
    "image.crop_and_resize($f(2,1,3,3), $u(3,4), $i2(3), crop_size=[2, 3])",
    "nn.deformable_conv2d($f(1,2,3,3), $u(1,4,3,2), $f(3,2,1,2))",
    "nn.correlation($f(1,2,3,3), $f(1,2,3,3), stride2=2, padding=[1, 0])",
    "image.dilation2d($f(1,2,3,3), $f(2,2,2), padding=[1, 0, 0, 0])",

    "sparse_accumulate($f(2,3), $f(4,3), $i2(5), $n4(5), $f(5))",
    "sparse_accumulate($f(2,3), $f(4,3), $i2(5), $n4(5), $f(5), maximum=True)",
    "nn.sparse_dense($f(2,4), $f(3,1,2), $i2(3), $v(0,1,1,3))",
    "nn.sparse_conv2d($f(1,2,2,3), $f(3,2), $i3(3), $v(0,1,3))", "nn.sparse_add($f(2,4), $f(3), $i4(3), $v(0,2,3))",
    "nn.sparse_transpose($f(3), $i2(3), $v(0,2,3))", "sparse_to_dense($i3(3,2), $f(3), $f(), output_shape=[2, 3])",
    "dyn.sparse_to_dense($i3(2), $f(), $f(), $v(4))", "sparse_reshape($i2(3,2), $v(2,6), $v(3,-1,2))",
    "sparse_fill_empty_rows($i2(3,2), $f(3), $v(4,2), $f())",

    "vision.yolo_reorg($f(1,4,2,2), stride=2)", "vision.multibox_prior($f(1,1,2,3), sizes=[0.5], ratios=[1, 2])",
    "vision.multibox_transform_loc($u(1,3,2), $f(1,8), $u(1,2,4))", "vision.get_valid_counts($f(2,3,2), -1f)",
    "vision.roi_align($f(1,2,3,3), $u(2,5), pooled_size=[1, 2], spatial_scale=3, sample_ratio=2)",
    "vision.roi_pool($f(1,2,3,3), $u(2,5), pooled_size=[1, 2], spatial_scale=3)",
    "vision.select_boxes($f(1,3,4), $f(1,2,3), $b(1,2,3), 2, 0.1f)",
    "vision.non_max_suppression($p(1,3,6), $v(3), $i3(1,3), 2, 0.1f, return_indices=False, force_suppress=True)",
    "vision.all_class_non_max_suppression($f(1,3,4), $f(1,2,3), 2, 0.1f, -1f)",
    "vision.regular_non_max_suppression($f(1,3,4), $f(1,3,2), max_detections_per_class=2, max_detections=3, \
     num_classes=1, iou_threshold=0.1, score_threshold=-1)",
    "vision.proposal($p(1,2,2,1), $u(1,4,2,1), $p(1,3), scales=[1], ratios=[1], feature_stride=1, rpn_post_nms_top_n=3, \
     rpn_min_size=0)",
];
