// Written by scripts/aten_signatures.py.
R"(__lshift__.Tensor $self $other
__lshift__.Scalar $self other
__rshift__.Tensor $self $other
__rshift__.Scalar $self other
_addmm_activation.default $self $mat1 $mat2 beta=1 alpha=1 use_gelu=False
_convert_weight_to_int4pack.default $self innerKTiles
_convert_weight_to_int4pack_for_cpu.default $self innerKTiles
_convolution.deprecated $input $weight $bias=None stride padding dilation transposed output_padding groups benchmark deterministic cudnn_enabled
_convolution.default $input $weight $bias=None stride padding dilation transposed output_padding groups benchmark deterministic cudnn_enabled allow_tf32
_cudnn_attention_forward.default $query $key $value $attn_bias=None $cum_seq_q=None $cum_seq_k=None max_q max_k compute_log_sumexp dropout_p=0.0 is_causal=False return_debug_mask=False scale=None
_efficient_attention_forward.default $query $key $value $bias=None $cu_seqlens_q=None $cu_seqlens_k=None max_seqlen_q=None max_seqlen_k=None dropout_p custom_mask_type compute_log_sumexp=False scale=None $seqlen_k=None window_size=None
_flash_attention_forward.default $query $key $value $cum_seq_q=None $cum_seq_k=None max_q max_k dropout_p is_causal return_debug_mask scale=None window_size_left=None window_size_right=None $seqused_k=None $alibi_slopes=None $block_table=None num_splits=None
_flash_attention_forward.quantized $query $key $value $cum_seq_q=None $cum_seq_k=None max_q max_k dropout_p is_causal return_debug_mask $q_descale=None $k_descale=None $v_descale=None scale=None window_size_left=None window_size_right=None $seqused_k=None $alibi_slopes=None
_fused_rms_norm.default $input normalized_shape $weight=None eps=None
_index_put_impl.default $self *indices $values accumulate=False unsafe=False
_int_mm.default $self $mat2
_local_scalar_dense.default $self
_log_softmax.default $self dim half_to_float
_safe_softmax.default $self dim dtype=None
_scaled_dot_product_attention_math_for_mps.default $query $key $value $attn_mask=None dropout_p=0.0 is_causal=False $dropout_mask=None scale=None enable_gqa=False
_scaled_dot_product_cudnn_attention.default $query $key $value $attn_bias=None compute_log_sumexp dropout_p=0.0 is_causal=False return_debug_mask=False scale=None
_scaled_dot_product_efficient_attention.default $query $key $value $attn_bias=None compute_log_sumexp dropout_p=0.0 is_causal=False scale=None
_scaled_dot_product_flash_attention.default $query $key $value dropout_p=0.0 is_causal=False return_debug_mask=False scale=None
_scaled_dot_product_flash_attention.quantized $query $key $value $q_descale=None $k_descale=None $v_descale=None dropout_p=0.0 is_causal=False return_debug_mask=False scale=None
_scaled_dot_product_flash_attention_for_cpu.default $query $key $value dropout_p=0.0 is_causal=False $attn_mask=None scale=None
_scaled_dot_product_fused_attention_overrideable.default $query $key $value $attn_bias=None dropout_p=0.0 is_causal=False return_debug_mask=False scale=None
_scaled_grouped_mm.default $self $mat2 $scale_a $scale_b $offs=None $bias=None $scale_result=None out_dtype=None use_fast_accum=False
_scaled_grouped_mm_v2.default $self $mat2 *scale_a recipe_a swizzle_a *scale_b recipe_b swizzle_b $offs=None $bias=None out_dtype=None contraction_dim=[] use_fast_accum=False
_scaled_mm.default $self $mat2 $scale_a $scale_b $bias=None $scale_result=None out_dtype=None use_fast_accum=False
_scaled_mm_v2.default $self $mat2 *scale_a recipe_a swizzle_a *scale_b recipe_b swizzle_b $bias=None out_dtype=None contraction_dim=[] use_fast_accum=False
_softmax.default $self dim half_to_float
_to_copy.default $self dtype=None layout=None device=None pin_memory=None non_blocking=False memory_format=None
_unsafe_index.Tensor $self *indices
_weight_int4pack_mm.default $self $mat2 qGroupSize $qScaleAndZeros
_weight_int4pack_mm_for_cpu.default $self $mat2 qGroupSize $qScaleAndZeros
_weight_int8pack_mm.default $self $mat2 $scales
abs.default $self
acos.default $self
add.Tensor $self $other alpha=1
add.Scalar $self other alpha=1
addcdiv.default $self $tensor1 $tensor2 value=1
addcmul.default $self $tensor1 $tensor2 value=1
addmm.default $self $mat1 $mat2 beta=1 alpha=1
addmm.dtype $self $mat1 $mat2 out_dtype beta=1 alpha=1
addmv.default $self $mat $vec beta=1 alpha=1
all.default $self
all.dim $self dim keepdim=False
all.dims $self dim=None keepdim=False
amax.default $self dim=[] keepdim=False
amin.default $self dim=[] keepdim=False
any.default $self
any.dim $self dim keepdim=False
any.dims $self dim=None keepdim=False
arange.default end dtype=None layout=None device=None pin_memory=None
arange.start start end dtype=None layout=None device=None pin_memory=None
arange.start_step start end step=1 dtype=None layout=None device=None pin_memory=None
argmax.default $self dim=None keepdim=False
argmin.default $self dim=None keepdim=False
asin.default $self
atan.default $self
atan2.default $self $other
baddbmm.default $self $batch1 $batch2 beta=1 alpha=1
baddbmm.dtype $self $batch1 $batch2 out_dtype beta=1 alpha=1
bitwise_and.Tensor $self $other
bitwise_and.Scalar $self other
bitwise_and.Scalar_Tensor self $other
bitwise_left_shift.Tensor $self $other
bitwise_left_shift.Tensor_Scalar $self other
bitwise_left_shift.Scalar_Tensor self $other
bitwise_not.default $self
bitwise_or.Tensor $self $other
bitwise_or.Scalar $self other
bitwise_or.Scalar_Tensor self $other
bitwise_right_shift.Tensor $self $other
bitwise_right_shift.Tensor_Scalar $self other
bitwise_right_shift.Scalar_Tensor self $other
bitwise_xor.Tensor $self $other
bitwise_xor.Scalar $self other
bitwise_xor.Scalar_Tensor self $other
bmm.default $self $mat2
bmm.dtype $self $mat2 out_dtype
cat.default *tensors dim=0
ceil.default $self
clamp.default $self min=None max=None
clamp.Tensor $self $min=None $max=None
clamp_max.default $self max
clamp_max.Tensor $self $max
clamp_min.default $self min
clamp_min.Tensor $self $min
clone.default $self memory_format=None
constant_pad_nd.default $self pad value=0
convolution.default $input $weight $bias=None stride padding dilation transposed output_padding groups
copy.default $self $src non_blocking=False
cos.default $self
cumsum.default $self dim dtype=None
dequantize.self $self
dequantize.tensors *tensors
div.Tensor $self $other
div.Scalar $self other
div.Tensor_mode $self $other rounding_mode=None
div.Scalar_mode $self other rounding_mode=None
dot.default $self $tensor
embedding.default $weight $indices padding_idx=-1 scale_grad_by_freq=False sparse=False
eq.Tensor $self $other
eq.Scalar $self other
erf.default $self
exp.default $self
exp2.default $self
expm1.default $self
fill.Scalar $self value
fill.Tensor $self $value
flip.default $self dims
floor.default $self
floor_divide.default $self $other
floor_divide.Scalar $self other
full.default size fill_value dtype=None layout=None device=None pin_memory=None
full_like.default $self fill_value dtype=None layout=None device=None pin_memory=None memory_format=None
gather.default $self dim $index sparse_grad=False
ge.Tensor $self $other
ge.Scalar $self other
gelu.default $self approximate=none
gt.Tensor $self $other
gt.Scalar $self other
hardtanh.default $self min_val=-1 max_val=1
index.Tensor $self *indices
index_add.default $self dim $index $source alpha=1
index_copy.default $self dim $index $source
index_fill.int_Tensor $self dim $index $value
index_fill.int_Scalar $self dim $index value
index_put.default $self *indices $values accumulate=False
index_select.default $self dim $index
int_repr.default $self
isinf.default $self
isnan.default $self
layer_norm.default $input normalized_shape $weight=None $bias=None eps=1e-05 cudnn_enable=True
le.Tensor $self $other
le.Scalar $self other
leaky_relu.default $self negative_slope=0.01
lerp.Scalar $self $end weight
lerp.Tensor $self $end $weight
lift_fresh_copy.default $self
linalg_vector_norm.default $self ord=2 dim=None keepdim=False dtype=None
linear.default $input $weight $bias=None
log.default $self
log10.default $self
log1p.default $self
log2.default $self
logical_and.default $self $other
logical_not.default $self
logical_or.default $self $other
logical_xor.default $self $other
lt.Tensor $self $other
lt.Scalar $self other
masked_fill.Scalar $self $mask value
masked_fill.Tensor $self $mask $value
matmul.default $self $other
max.other $self $other
max.default $self
max.dim $self dim keepdim=False
maximum.default $self $other
mean.default $self dtype=None
mean.dim $self dim=None keepdim=False dtype=None
min.other $self $other
min.default $self
min.dim $self dim keepdim=False
minimum.default $self $other
mm.default $self $mat2
mm.dtype $self $mat2 out_dtype
mul.Tensor $self $other
mul.Scalar $self other
mv.default $self $vec
native_dropout.default $input p train=None
native_layer_norm.default $input normalized_shape $weight=None $bias=None eps
ne.Tensor $self $other
ne.Scalar $self other
neg.default $self
new_full.default $self size fill_value dtype=None layout=None device=None pin_memory=None
new_ones.default $self size dtype=None layout=None device=None pin_memory=None
new_zeros.default $self size dtype=None layout=None device=None pin_memory=None
ones.default size dtype=None layout=None device=None pin_memory=None
ones_like.default $self dtype=None layout=None device=None pin_memory=None memory_format=None
pow.Tensor_Tensor $self $exponent
pow.Tensor_Scalar $self exponent
pow.Scalar self $exponent
put.default $self $index $source accumulate=False
quantize_per_channel.default $self $scales $zero_points axis dtype
quantize_per_tensor.default $self scale zero_point dtype
quantize_per_tensor.tensor_qparams $self $scale $zero_point dtype
quantize_per_tensor.tensors *tensors $scales $zero_points dtype
reciprocal.default $self
relu.default $self
remainder.Tensor $self $other
remainder.Scalar $self other
remainder.Scalar_Tensor self $other
repeat.default $self repeats
rms_norm.default $input normalized_shape $weight=None eps=None
roll.default $self shifts dims=[]
round.default $self
round.decimals $self decimals
rsqrt.default $self
rsub.Tensor $self $other alpha=1
rsub.Scalar $self other alpha=1
scalar_tensor.default s dtype=None layout=None device=None pin_memory=None
scaled_dot_product_attention.default $query $key $value $attn_mask=None dropout_p=0.0 is_causal=False scale=None enable_gqa=False
scatter.value $self dim $index value
scatter.src $self dim $index $src
scatter.reduce $self dim $index $src reduce
scatter.value_reduce $self dim $index value reduce
scatter_add.default $self dim $index $src
sigmoid.default $self
sign.default $self
silu.default $self
sin.default $self
sort.default $self dim=-1 descending=False
sort.stable $self stable=None dim=-1 descending=False
sqrt.default $self
stack.default *tensors dim=0
std.default $self unbiased=True
std.dim $self dim=None unbiased=True keepdim=False
std.correction $self dim=None correction=None keepdim=False
std_mean.default $self unbiased=True
std_mean.dim $self dim=None unbiased=True keepdim=False
std_mean.correction $self dim=None correction=None keepdim=False
sub.Tensor $self $other alpha=1
sub.Scalar $self other alpha=1
sum.dim_IntList $self dim=None keepdim=False dtype=None
sum.default $self dtype=None
take.default $self $index
tan.default $self
tanh.default $self
threshold_backward.default $grad_output $self threshold
topk.default $self k dim=-1 largest=True sorted=True
tril.default $self diagonal=0
triu.default $self diagonal=0
trunc.default $self
var.default $self unbiased=True
var.dim $self dim=None unbiased=True keepdim=False
var.correction $self dim=None correction=None keepdim=False
var_mean.default $self unbiased=True
var_mean.dim $self dim=None unbiased=True keepdim=False
var_mean.correction $self dim=None correction=None keepdim=False
vdot.default $self $other
where.self $condition $self $other
where.ScalarOther $condition $self other
where.ScalarSelf $condition self $other
where.Scalar $condition self other
where.default $condition
zero.default $self
zeros.default size dtype=None layout=None device=None pin_memory=None
zeros_like.default $self dtype=None layout=None device=None pin_memory=None memory_format=None)"
