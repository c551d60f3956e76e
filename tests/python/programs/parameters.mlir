util.global private @weight = #flow.parameter.named<"model"::"weight"> : tensor<2x2xf32>

func.func @scaled(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = util.global.load @weight : tensor<2x2xf32>
  %y = arith.mulf %x, %w : tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
