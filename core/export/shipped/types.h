/* What all libraries exported by Weft share. Later versions only add to it. */
#ifndef WEFT_TYPES_1
#define WEFT_TYPES_1
/* NOLINTBEGIN: this is C. */

#include <stddef.h>
#include <stdint.h>

typedef int32_t weft_status;
enum {
  WEFT_OK = 0,
  WEFT_INVALID_ARGUMENT = 1,
  WEFT_WRONG_TYPE = 2,
  WEFT_WRONG_SHAPE = 3,
  WEFT_MISSING_WEIGHTS = 4,
  WEFT_DAMAGED_WEIGHTS = 5,
  WEFT_NO_DRIVER = 6,    /* No NVIDIA driver, too old a one, or no GPU. */
  WEFT_WRONG_DEVICE = 7, /* Another kind of GPU, or a CPU without the kernels' instructions. */
  WEFT_OUT_OF_MEMORY = 8,
  WEFT_DEVICE_FAILED = 9,
  WEFT_INTERNAL = 10
};

typedef int32_t weft_type;
enum {
  WEFT_BOOL = 0, /* A byte that holds 0 or 1. */
  WEFT_INT8 = 1,
  WEFT_INT16 = 2,
  WEFT_INT32 = 3,
  WEFT_INT64 = 4,
  WEFT_UINT8 = 5,
  WEFT_UINT16 = 6,
  WEFT_UINT32 = 7,
  WEFT_UINT64 = 8,
  WEFT_FLOAT16 = 9,
  WEFT_BFLOAT16 = 10,
  WEFT_FLOAT32 = 11,
  WEFT_FLOAT64 = 12
};

typedef int32_t weft_memory;
enum { WEFT_HOST = 0, WEFT_DEVICE = 1 };

/* A caller's buffer, row-major and without gaps. An input's data is only read. */
typedef struct weft_tensor {
  void* data;
  const int64_t* shape;
  int32_t rank;
  weft_type type;
  weft_memory memory;
} weft_tensor;

/* An extent that the caller chooses, from `min` to `max` inclusive. */
typedef struct weft_dimension {
  const char* name;
  int64_t min;
  int64_t max;
} weft_dimension;

/* An input or an output. Each array has `rank` entries. */
typedef struct weft_port {
  const char* name;
  size_t name_length; /* In bytes: a model's names may hold any. */
  weft_type type;
  int32_t element_size;
  int32_t rank;
  const int64_t* shape;                    /* -1 where the extent varies. */
  const int64_t* typical_shape;            /* One at which the kernels were tuned. */
  const weft_dimension* const* dimensions; /* NULL where the extent is fixed, or is computed from several. */
} weft_port;

/* Start from WEFT_OPTIONS_INIT. Zero is every field's default. */
typedef struct weft_options {
  size_t size;              /* Of this structure, so that it can grow. */
  const char* weights_path; /* By default, the file beside the library. */
  int32_t device;           /* The GPU's number. */
  int32_t threads;          /* For a run on the CPU. By default, as many as the process may use. */
} weft_options;

#define WEFT_OPTIONS_INIT \
  { sizeof(weft_options), NULL, 0, 0 }

/* NOLINTEND */
#endif

#ifndef WEFT_TYPES_2
#define WEFT_TYPES_2
/* NOLINTBEGIN: this is C. */

enum {
  WEFT_TOO_SMALL = 11,  /* A buffer for an output. */
  WEFT_OVER_LIMIT = 12, /* Of memory or of iterations. */
  WEFT_CANCELLED = 13
};

/* Room for an output whose shape the caller need not know. */
typedef struct weft_result {
  void* data;
  size_t capacity; /* In bytes. With 0, `data` may be NULL. */
  weft_memory memory;
  int64_t* shape; /* Room for the port's `rank` extents, which the run writes; or NULL. */
  size_t size;    /* The run writes the bytes that the output has. */
} weft_result;

/* NOLINTEND */
#endif

#ifndef WEFT_TYPES_3
#define WEFT_TYPES_3
/* NOLINTBEGIN: this is C. */

/* How a sequence's tokens are chosen. Start from WEFT_SAMPLING_INIT, which is greedy and never stops, or from a copy of
 * the model's own. They apply in this order: the penalty, the temperature, top_k, top_p. */
typedef struct weft_sampling {
  size_t size;              /* Of this structure, so that it can grow. */
  float temperature;        /* 0 takes the likeliest token. */
  int32_t top_k;            /* 0 keeps all tokens. */
  float top_p;              /* 1 keeps all tokens. */
  float repetition_penalty; /* Divides the positive logits of the sequence's tokens, and multiplies the negative. */
  uint64_t seed;            /* With the position, it decides each draw, whatever else is in the batch. */
  int64_t max_new_tokens;   /* Since the last append or rewind. 0 sets no limit. */
  const int32_t* stop_tokens;
  size_t stop_count;
} weft_sampling;

#define WEFT_SAMPLING_INIT \
  { sizeof(weft_sampling), 0.0F, 0, 1.0F, 1.0F, 0, 0, NULL, 0 }

/* A language model. */
typedef struct weft_decoder {
  int64_t context;               /* The most tokens that a sequence can be continued from. */
  int64_t sequences;             /* The most that are open in a batch. */
  int64_t vocabulary;            /* Token ids are below this, and a row of logits has so many floats. */
  const weft_sampling* sampling; /* From the model's configuration. */
  weft_type source_type;         /* Of an encoder's input: WEFT_INT32 for token ids, or WEFT_FLOAT32. */
  int32_t source_rank;           /* 0 without an encoder. */
  const int64_t* source_shape;   /* Of token ids: the most that it takes. */
  const int32_t* start_tokens;   /* What a sequence with a source begins with. */
  size_t start_count;
} weft_decoder;

typedef int32_t weft_ending;
enum {
  WEFT_GOING = 0,
  WEFT_STOP_TOKEN = 1,
  WEFT_MAX_NEW_TOKENS = 2,
  WEFT_FAILED = 3 /* The sequence got no token, and is as it was. */
};

typedef struct weft_token {
  int32_t sequence;
  int32_t token;
  weft_ending ending;
} weft_token;

/* Takes each new token. It returns 0 to go on, or anything else to end that token's sequence. */
typedef int32_t (*weft_receiver)(void* user, const weft_token* token);

/* NOLINTEND */
#endif
