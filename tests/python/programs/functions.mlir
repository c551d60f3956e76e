func.func @add(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %sum = arith.addf %a, %b : tensor<4xf32>
  return %sum : tensor<4xf32>
}

func.func @squares(%x: tensor<?x?xi32>) -> tensor<?x?xi32> {
  %y = arith.muli %x, %x : tensor<?x?xi32>
  return %y : tensor<?x?xi32>
}

func.func @several(%h: tensor<?xf16>, %b: tensor<2xbf16>, %m: tensor<3xi1>)
    -> (tensor<3xi1>, tensor<?xf16>, tensor<2xbf16>) {
  %twice = arith.addf %h, %h : tensor<?xf16>
  return %m, %twice, %b : tensor<3xi1>, tensor<?xf16>, tensor<2xbf16>
}

func.func @scalars(%i: i32, %f: f32, %l: i64) -> (i64, f32, i32) {
  %doubled = arith.addf %f, %f : f32
  return %l, %doubled, %i : i64, f32, i32
}

func.func @mixed(%n: i32, %x: tensor<f32>) -> (tensor<f32>, i32) {
  return %x, %n : tensor<f32>, i32
}

func.func @nothing() {
  return
}

func.func @into(%x: tensor<4xf32>, %out: !hal.buffer {iree.abi.output = 0 : index}) -> tensor<4xf32> {
  %y = arith.negf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func @storage(%buffer: !hal.buffer) -> !hal.buffer {
  return %buffer : !hal.buffer
}

func.func @later(%x: tensor<4xf32>) -> tensor<4xf32> attributes {iree.abi.model = "coarse-fences"} {
  %y = arith.negf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func @listed(%n: i32) -> (!util.list<i32>, i32) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %list = util.list.create %one : !util.list<i32>
  util.list.resize %list, %one : !util.list<i32>
  util.list.set %list[%zero], %n : i32 -> !util.list<i32>
  return %list, %n : !util.list<i32>, i32
}

func.func @matmul(%a: tensor<3x5xf32>, %b: tensor<5x2xf32>) -> tensor<3x2xf32> {
  %zeros = arith.constant dense<0.0> : tensor<3x2xf32>
  %c = linalg.matmul ins(%a, %b : tensor<3x5xf32>, tensor<5x2xf32>) outs(%zeros : tensor<3x2xf32>) -> tensor<3x2xf32>
  return %c : tensor<3x2xf32>
}
