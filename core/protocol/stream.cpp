#include "protocol/stream.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "protocol/jobs.h"
#include "support/hash.h"
#include "support/process.h"

namespace weft::protocol {
namespace {

constexpr std::string_view marker = "\x01WFT";
constexpr size_t kept_error_bytes = 4000;
constexpr std::chrono::seconds heartbeat(5);

struct Header {
  std::array<char, marker.size()> start;
  uint32_t length;
  uint64_t checksum;
};

void check_length(std::string_view message) {
  if (message.size() <= longest_message) return;
  fail(ErrorKind::unsupported, "a job or its result takes {} MB, and the limit is 2 GB", message.size() >> 20);
}

/// Appends what a stream holds, and retires the stream at its end.
void read_into(std::string& text, int& descriptor) {
  std::array<char, 1 << 16> piece;
  const ssize_t count = read(descriptor, piece.data(), piece.size());
  if (count > 0) text.append(piece.data(), count);
  if (count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN)) descriptor = -1;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

}  // namespace

std::string weft_version() { return WEFT_VERSION; }

std::string greeting() { return fmt::format("{}{} protocol {}", greeting_start, weft_version(), protocol_version); }

bool write_frame(int descriptor, std::string_view message) {
  check_length(message);
  Header header = {{}, static_cast<uint32_t>(message.size()), hash64(message)};
  marker.copy(header.start.data(), marker.size());
  return write_stream(descriptor, {reinterpret_cast<const char*>(&header), sizeof header}) &&
         write_stream(descriptor, message) && write_stream(descriptor, "\n");
}

bool Inbox::read_more(double seconds) {
  std::array<pollfd, 2> streams = {{{descriptor_, POLLIN, 0}, {errors_, POLLIN, 0}}};
  if (poll(streams.data(), streams.size(), std::max(0, static_cast<int>(seconds * 1000))) <= 0) return false;
  if (streams[0].revents != 0) {
    read_into(buffer_, descriptor_);
    last_heard_ = {};
  }
  if (streams[1].revents != 0) read_into(error_text_, errors_);
  if (error_text_.size() > kept_error_bytes) error_text_.erase(0, error_text_.size() - kept_error_bytes);
  return true;
}

std::optional<std::string> Inbox::line(double seconds) {
  for (const Stopwatch watch;;) {
    if (const size_t end = buffer_.find('\n'); end != std::string::npos) {
      std::string text = buffer_.substr(0, end);
      buffer_.erase(0, end + 1);
      return text;
    }
    if (ended() || watch.seconds() > seconds || !read_more(seconds - watch.seconds())) return std::nullopt;
  }
}

std::optional<std::string> Inbox::take_frame() {
  if (!marker.starts_with(std::string_view(buffer_).substr(0, marker.size()))) {
    fail(ErrorKind::failed, "something else wrote into the stream: \"{}\"", excerpt(buffer_, 100));
  }
  Header header = {};
  if (buffer_.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, buffer_.data(), sizeof header);
  const size_t size = sizeof header + header.length + 1;
  if (buffer_.size() < size) return std::nullopt;
  std::string message = buffer_.substr(sizeof header, header.length);
  if (hash64(message) != header.checksum) fail(ErrorKind::failed, "a message was changed on its way");
  buffer_.erase(0, size);
  return message;
}

std::optional<std::string> Inbox::frame(double seconds) {
  for (const Stopwatch watch;;) {
    while (std::optional<std::string> message = take_frame()) {
      if (!message->empty()) return message;
    }
    if (ended() || watch.seconds() > seconds || !read_more(seconds - watch.seconds())) return std::nullopt;
  }
}

std::string Inbox::error_text() {
  for (const Stopwatch watch; ended() && errors_ >= 0 && watch.seconds() < 0.5;) read_more(0.1);
  return excerpt(error_text_, kept_error_bytes);
}

Outbox::Outbox(int descriptor) : thread_([this, descriptor] { write_all(descriptor); }) {}

Outbox::~Outbox() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Outbox::send(std::string message) {
  check_length(message);
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(message));
  changed_.notify_one();
}

void Outbox::write_all(int descriptor) {
  for (bool open = true; open;) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, heartbeat, [&] { return closing_ || !queue_.empty(); })) queue_.emplace_back();
    if (closing_) return;
    const std::string message = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    open = write_frame(descriptor, message);
  }
}

std::string excerpt(std::string_view text, size_t limit) {
  text = trimmed(text);
  std::string result;
  for (const char letter : text.substr(0, limit)) {
    const bool control = static_cast<unsigned char>(letter) < ' ' && letter != '\n' && letter != '\t';
    if (letter != '\r') result += control ? '?' : letter;
  }
  return text.size() > limit ? result + "..." : result;
}

}  // namespace weft::protocol
