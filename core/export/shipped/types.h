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
