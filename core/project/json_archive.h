#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "project/document_fields.h"

// Turns the types of document_fields.h into JSON, and back.

namespace weft::project::stored {

using Json = nlohmann::ordered_json;

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;
template <class T>
concept Keyed = requires {
  typename T::mapped_type;
};
template <class T>
concept Listed = !Plain<T> && !Keyed<T> && requires(T list) {
  list.begin();
};

class Writer {
 public:
  explicit Writer(Json& object) : object_(object) {}

  template <class T>
  void operator()(const char* name, const T& value) {
    Json json = write(value);
    bool is_default = json.empty();
    if constexpr (Plain<T>) is_default = value == T{};
    if (!is_default) object_[name] = std::move(json);
  }

 private:
  static Json write(const Schedule& schedule) { return to_string(schedule); }
  static Json write(const onnx::Extent& extent) { return to_string(extent); }
  static Json write(passes::Precision precision) { return name_of(precision); }
  static Json write(Outcome outcome) { return name_of(outcome); }
  static Json write(Unbounded number) {
    return std::isfinite(number.value) ? Json(number.value) : Json(std::isnan(number.value) ? "nan" : "inf");
  }
  static Json write(CodeFormat format) { return name_of(format); }
  static Json write(Channels channels) {
    return channels.values.empty() ? Json() : Json(channels_text(channels.values));
  }

  template <class T>
  static Json write(const std::shared_ptr<const T>& value) {
    return value ? write(*value) : Json();
  }

  template <class T>
  static Json write(const std::optional<T>& value) {
    return value ? write(*value) : Json();
  }

  template <class T>
  static Json write(const T& value) {
    Json json = Listed<T> ? Json::array() : Json::object();
    if constexpr (Plain<T>) {
      json = value;
    } else if constexpr (Keyed<T>) {
      for (const auto& [key, item] : value) json[key] = write(item);
    } else if constexpr (Listed<T>) {
      for (const auto& item : value) json.push_back(write(item));
    } else {
      T copy = value;
      Writer writer(json);
      fields(writer, copy);
    }
    return json;
  }

  Json& object_;
};

/// Where a value lies in the file.
using Place = Json::json_pointer;

class Reader {
 public:
  Reader(const Json& object, Place place, std::vector<Document::UnknownKey>& unknown)
      : object_(object), place_(std::move(place)), unknown_(unknown) {}

  /// Reads the object's fields, and notes its other keys.
  template <class T>
  void read_all(T& value, std::vector<std::string> keys = {}) {
    keys_ = std::move(keys);
    fields(*this, value);
    for (const auto& item : object_.items()) {
      if (std::ranges::count(keys_, item.key()) > 0) continue;
      const std::string pointer = (place_ / item.key()).to_string();
      std::string known;
      for (const std::string& key : keys_) known += (known.empty() ? "" : ", ") + key;
      unknown_.push_back({pointer, item.value().dump(),
                          fmt::format("The project's key `{}` is unknown, and has no effect. The keys there are: {}.",
                                      pointer.substr(1), known)});
    }
  }

  template <class T>
  void operator()(const char* name, T& value) {
    keys_.emplace_back(name);
    const auto field = object_.find(name);
    if (field == object_.end()) return;
    try {
      read_part(name, *field, value);
    } catch (const Error& error) {
      fail(ErrorKind::invalid, "{}: {}", name, error.what());
    }
  }

 private:
  static void expect(const Json& json, bool holds, std::string_view what) {
    if (holds) return;
    fail(ErrorKind::invalid, "expected {}, and found {}", what, json.is_number() ? json.dump() : json.type_name());
  }
  static std::string text(const Json& json) {
    expect(json, json.is_string(), "a string");
    return json.get<std::string>();
  }

  static void read(const Json& json, std::string& value) { value = text(json); }
  static void read(const Json& json, bool& value) {
    expect(json, json.is_boolean(), "a boolean");
    value = json.get<bool>();
  }
  static void read(const Json& json, Schedule& schedule) { schedule = parse_schedule(text(json)); }
  static void read(const Json& json, onnx::Extent& extent) {
    extent = parse_extent(json.is_number_integer() ? json.dump() : text(json));
  }
  static void read(const Json& json, passes::Precision& precision) { precision = parse_precision(text(json)); }
  static void read(const Json& json, Unbounded& number) {
    expect(json, json.is_number() || json == "inf" || json == "nan", "a number");
    number.value = json.is_number() ? json.get<double>() : json == "inf" ? HUGE_VAL : std::nan("");
  }
  static void read(const Json& json, Outcome& outcome) {
    for (const Outcome known :
         {Outcome::untried, Outcome::measured, Outcome::checked, Outcome::rejected, Outcome::failed}) {
      outcome = known;
      if (name_of(known) == text(json)) return;
    }
    fail(ErrorKind::invalid, "'{}' is unknown", text(json));
  }
  static void read(const Json& json, CodeFormat& format) { format = parse_code_format(text(json)); }
  static void read(const Json& json, Channels& channels) { channels.values = parse_channels(text(json)); }

  template <class T>
  void read(const Json& json, std::shared_ptr<const T>& shared) {
    T value;
    read(json, value);
    shared = std::make_shared<const T>(std::move(value));
  }

  template <class T>
  void read(const Json& json, std::optional<T>& value) {
    read(json, value.emplace());
  }

  template <class T>
  void read(const Json& json, T& value) {
    if constexpr (Plain<T>) {
      expect(json, json.is_number() && json >= 0 && json <= std::numeric_limits<T>::max() / 2, "a number in range");
      value = json.get<T>();
    } else if constexpr (Keyed<T>) {
      expect(json, json.is_object(), "an object");
      for (const auto& item : json.items()) read_part(item.key(), item.value(), value[item.key()]);
    } else if constexpr (Listed<T>) {
      expect(json, json.is_array(), "an array");
      for (const auto& item : json.items()) {
        typename T::value_type element{};
        read_part(item.key(), item.value(), element);
        value.insert(value.end(), std::move(element));
      }
    } else {
      expect(json, json.is_object(), "an object");
      Reader(json, place_, unknown_).read_all(value);
    }
  }

  template <class T>
  void read_part(const std::string& key, const Json& json, T& value) {
    place_.push_back(key);
    read(json, value);
    place_.pop_back();
  }

  const Json& object_;
  Place place_;
  std::vector<Document::UnknownKey>& unknown_;
  std::vector<std::string> keys_;
};

}  // namespace weft::project::stored
