#pragma once

// Fetches elements by their index in the whole tensor, eight consecutive ones at a time.

#include "job.h"

namespace tensorprobe::cuda {

template <typename Bits>
struct Octet {
  static constexpr U32 kWidth = 8 * sizeof(Bits);
  static constexpr U32 kWords = 2 * sizeof(Bits);
  static constexpr U32 kAlignment = kWords == 2 ? 8 : 16;

  U32 words[kWords];

  TENSORPROBE_DEVICE void clear() {
#pragma unroll
    for (U32 word = 0; word < kWords; ++word) words[word] = 0;
  }

  TENSORPROBE_DEVICE void load(const U8* aligned) {
    if constexpr (kWords == 2) {
      load_two_words(aligned, words);
    } else {
#pragma unroll
      for (U32 word = 0; word < kWords; word += 4)
        load_four_words(aligned + 4 * word, words + word);
    }
  }

  TENSORPROBE_DEVICE Bits get(U32 at) const {
    if constexpr (kWidth == 64) {
      return words[2 * at] | U64{words[2 * at + 1]} << 32;
    } else {
      return static_cast<Bits>(words[at * kWidth / 32] >> (at * kWidth % 32));
    }
  }

  // Moves each element down one place, and puts this one last. Eight of them fill the octet, with
  // no index that is known only at run time, which would take it out of the registers.
  TENSORPROBE_DEVICE void push(Bits bits) {
    constexpr U32 kMoved = kWidth / 32;
#pragma unroll
    for (U32 word = 0; word < kWords; ++word) {
      if constexpr (kWidth < 32) {
        words[word] = words[word] >> kWidth | (word + 1 < kWords ? words[word + 1] : bits)
                                                  << (32 - kWidth);
      } else {
        words[word] = word + kMoved < kWords
                          ? words[word + kMoved]
                          : static_cast<U32>(U64{bits} >> 32 * (word + kMoved - kWords));
      }
    }
  }

  TENSORPROBE_DEVICE U64 xor_of_words() const {
    U64 total = 0;
#pragma unroll
    for (U32 word = 0; word < kWords; word += 2) total ^= words[word] | U64{words[word + 1]} << 32;
    return total;
  }
};

struct Location {
  U64 offset;  // In bytes.
  U64 left;    // The elements from here to the end of the row; 0 if the tensor has none here.
  U32 number;  // The low bits of the element's row-major index within the shard.
};

// `position` counts indices of the whole tensor from job.first. Before that, it wraps around.
TENSORPROBE_DEVICE Location locate(const Job& job, U64 position) {
  bool is_inside = position < job.span;
  U64 offset = 0;
  U32 number = 0;
#pragma unroll 1
  for (U32 at = 0; at < job.axis_count; ++at) {
    const Axis& axis = job.axes[at];
    const U64 index = (position + __umul64hi(position, axis.magic)) >> axis.shift;
    position -= index * axis.step;
    is_inside = is_inside && index < axis.extent;
    offset += index * axis.stride;
    number = static_cast<U32>(number * axis.extent + index);
  }
  return {offset + position * job.row_stride,
          is_inside && position < job.row_extent ? job.row_extent - position : 0,
          static_cast<U32>(number * job.row_extent + position)};
}

// Moves a word that starts with an element to where that element lies in the checksum's words.
template <typename Bits>
TENSORPROBE_DEVICE U64 in_phase(U64 word, U32 number) {
  const U32 shift = number * Octet<Bits>::kWidth % 64;
  return word << shift | word >> (64 - shift) % 64;
}

template <typename Bits>
TENSORPROBE_DEVICE Bits load_element(const Job& job, U64 offset) {
  return *reinterpret_cast<const Bits*>(job.data + static_cast<I64>(offset));
}

// Eight elements of one row.
template <typename Bits>
TENSORPROBE_DEVICE void load_run(const Job& job, U64 offset, Octet<Bits>& octet) {
  const U64 address = reinterpret_cast<U64>(job.data) + offset;
  if (job.row_stride == sizeof(Bits) && address % Octet<Bits>::kAlignment == 0) {
    return octet.load(job.data + static_cast<I64>(offset));
  }
#pragma unroll
  for (U32 at = 0; at < 8; ++at) octet.push(load_element<Bits>(job, offset + at * job.row_stride));
}

// Any eight indices. Returns a bit for each that the tensor has.
template <typename Bits>
TENSORPROBE_DEVICE U32 load_ragged(const Job& job, U64 position, Octet<Bits>& octet, U64& xor_sum) {
  U32 present = 0;
#pragma unroll 1
  for (U32 at = 0; at < 8; ++at) {
    const Location element = locate(job, position + at);
    const Bits bits = element.left > 0 ? load_element<Bits>(job, element.offset) : 0;
    octet.push(bits);
    xor_sum ^= in_phase<Bits>(bits, element.number);
    present |= (element.left > 0 ? 1U : 0U) << at;
  }
  return present;
}

// Where a thread's octet starts within its band.
TENSORPROBE_DEVICE U32 start_of(U32 places, U32 h) { return 8 * (places >> 8 * h & 0xFF); }

// A thread's four octets in any layout. Returns a bit for each element that the tensor has.
template <typename Bits>
TENSORPROBE_DEVICE U32 gather(const Job& job, U64 position, U32 places, Octet<Bits> (&octets)[4],
                              U64& xor_sum) {
  U32 present = 0;
  U32 runs = 0;  // For each octet that is one, four bits: 8 + its number modulo 8.
#pragma unroll
  for (U32 h = 0; h < 4; ++h) {
    const Location start = locate(job, position + start_of(places, h));
    octets[h].clear();
    if (start.left >= 8) {
      load_run(job, start.offset, octets[h]);
      present |= 0xFFU << 8 * h;
      runs |= (8 + start.number % 8) << 4 * h;
    } else if (start.left > 0 || !job.has_aligned_rows) {
      present |= load_ragged(job, position + start_of(places, h), octets[h], xor_sum) << 8 * h;
    }
  }
  // Only now, so that the four loads are under way together.
#pragma unroll
  for (U32 h = 0; h < 4; ++h) {
    const U32 run = runs >> 4 * h;
    if ((run & 8) != 0) xor_sum ^= in_phase<Bits>(octets[h].xor_of_words(), run);
  }
  return present;
}

}  // namespace tensorprobe::cuda
