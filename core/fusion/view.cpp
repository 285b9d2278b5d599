#include "fusion/view.h"

namespace weft::fusion {

std::optional<ir::Affine> strided_view(const ir::Expr& offset, const ir::Shape& shape, DType type) {
  const int64_t unit = row_alignment / size_of(type);
  auto view = ir::as_affine(offset, ir::axes_of(shape));
  if (!view || !ir::provably_multiple(view->base, unit)) return std::nullopt;
  for (size_t i = shape.size(); i-- > 0;) {
    ir::Expr& stride = view->strides[i];
    const bool last = i + 1 == shape.size();
    if (shape[i]->bounds.max == 1) {
      // Nothing steps along this dimension, but the copy engine still wants a legal stride.
      stride = last ? 1 : ir::simplify(ir::ceil_div(view->strides[i + 1] * shape[i + 1], unit) * unit);
    } else if (last ? stride.as_integer() != 1 : stride->bounds.max <= 0 || !ir::provably_multiple(stride, unit)) {
      return std::nullopt;
    }
  }
  return view;
}

}  // namespace weft::fusion
