#include "addon/convert.h"
#include "model/spec/tensor_files.h"

namespace rekindle::addon {
namespace {

// Far deeper than any spec. It stops an object that holds itself.
constexpr int kMaxDepth = 32;

FilePlace file_place(const Field& field) { return {field["file"].as<std::string>(), field["offset"].as<int64_t>()}; }

Packing::Floats floats_at(const Field& field) {
  return {file_place(field), weight_type_named(field["type"].as<std::string>())};
}

TensorRun tensor_run(const Field& run) {
  const Field field = run["packing"];
  if (!field.present()) return {file_place(run)};
  Packing packing{
      field["rows"].as<int>(),
      field["columns"].as<int>(),
      static_cast<Packing::Layout>(field["layout"].choice({"rows", "awq", "gptq"})),
      static_cast<Packing::Element>(field["element"].choice({"uint4", "uint8", "int8", "e4m3", "e2m1", "nvfp4"})),
      file_place(field["codes"]),
      field["blockRows"].as<int>(),
      field["blockColumns"].as<int>()};
  if (field["scales"].present()) packing.scales = floats_at(field["scales"]);
  if (field["factor"].present()) packing.factor = floats_at(field["factor"]);
  if (field["zeros"].present()) packing.zeros = file_place(field["zeros"]);
  if (field["groups"].present()) packing.groups = file_place(field["groups"]);
  field["zeroShift"].read(packing.zero_shift);
  field["divides"].read(packing.divides);
  field["symmetric"].read(packing.symmetric);
  return {file_place(run), packing};
}

TensorPlace tensor_place(const Field& field) {
  TensorPlace place{field["name"].as<std::string>(),
                    {tensor_run(field)},
                    weight_type_named(field["type"].as<std::string>()),
                    field["rows"].as<int>(),
                    field["columns"].as<int>()};
  for (const Field& run : field["laterRuns"].items()) place.runs.push_back(tensor_run(run));
  field["step"].read(place.step);
  field["transposedWidth"].read(place.transposed_width);
  field["plus"].read(place.plus);
  field["times"].read(place.times);
  if (field["scales"].present()) place.scales = file_place(field["scales"]);
  if (field["quantizeTo"].present()) place.quantize_to = weight_type_named(field["quantizeTo"].as<std::string>());
  return place;
}

Value convert(const Napi::Value& value, TensorFiles* files, int depth) {
  if (depth > kMaxDepth) throw std::invalid_argument("a value is nested too deeply");
  if (value.IsUndefined()) return {};
  if (value.IsBoolean()) return value.As<Napi::Boolean>().Value();
  if (value.IsNumber()) return value.As<Napi::Number>().DoubleValue();
  if (value.IsString()) return value.As<Napi::String>().Utf8Value();
  if (bool lossless = false; value.IsBigInt()) return value.As<Napi::BigInt>().Uint64Value(&lossless);
  if (value.IsTypedArray() && value.As<Napi::TypedArray>().ElementSize() == sizeof(uint32_t)) {
    const auto array = value.As<Napi::Uint32Array>();
    return Value::Words(array.Data(), array.Data() + array.ElementLength());
  }
  if (value.IsArray()) {
    const auto array = value.As<Napi::Array>();
    Value::List items(array.Length());
    for (uint32_t i = 0; i < items.size(); i++) items[i] = convert(array.Get(i), files, depth + 1);
    return items;
  }
  // Null and other typed arrays become an empty object, which no reader of a number, a text or a list takes.
  Value object = Value::object();
  if (!value.IsObject() || value.IsTypedArray()) return object;
  const Napi::Array names = value.As<Napi::Object>().GetPropertyNames();
  for (uint32_t i = 0; i < names.Length(); i++)
    object[names.Get(i).ToString().Utf8Value()] = convert(value.As<Napi::Object>().Get(names.Get(i)), files, depth + 1);
  const bool is_tensor = object.find("file") != nullptr && object.find("columns") != nullptr;
  if (!is_tensor) return object;
  const TensorPlace place = tensor_place(Field(object, "tensor"));
  return files != nullptr ? files->source(place) : outline_of(place);
}

}  // namespace

Value to_value(const Napi::Value& value, Tensors tensors) {
  TensorFiles files;
  return convert(value, tensors == Tensors::kReadable ? &files : nullptr, 0);
}

}  // namespace rekindle::addon
