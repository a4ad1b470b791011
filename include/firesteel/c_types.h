/* The types of Firesteel's C interfaces. The header of each built library has a copy, so a program
 * may include any number of those and this one together. */
/* NOLINTBEGIN: this is C. */
#include <stddef.h>
#include <stdint.h>

#ifndef FIRESTEEL_INTERFACE_VERSION
/* Later versions only add to the interface. */
#define FIRESTEEL_INTERFACE_VERSION 1

typedef int32_t firesteel_status;
enum {
  FIRESTEEL_OK = 0,
  FIRESTEEL_INVALID_ARGUMENT = 1, /* Such as a wrong dtype, or a size outside its range. */
  FIRESTEEL_BAD_WEIGHTS = 2,      /* The file is missing, corrupt or another model's. */
  FIRESTEEL_UNSUPPORTED_CPU = 3,
  FIRESTEEL_OUT_OF_MEMORY = 4,
  FIRESTEEL_RUN_FAULT = 5, /* An index out of range, a failed assertion, a division by zero. */
  FIRESTEEL_INTERNAL_ERROR = 6
};

typedef int32_t firesteel_dtype;
enum {
  FIRESTEEL_BOOL = 0, /* One byte, 0 or 1. */
  FIRESTEEL_UINT8 = 1,
  FIRESTEEL_INT8 = 2,
  FIRESTEEL_INT16 = 3,
  FIRESTEEL_INT32 = 4,
  FIRESTEEL_INT64 = 5,
  FIRESTEEL_FLOAT16 = 6,
  FIRESTEEL_BFLOAT16 = 7,
  FIRESTEEL_FLOAT32 = 8,
  FIRESTEEL_FLOAT64 = 9
};

/* Contiguous elements in row-major order. */
typedef struct firesteel_tensor {
  void* data;   /* Aligned for the dtype. */
  size_t bytes; /* How many there are at `data`; more than the shape needs will do. */
  firesteel_dtype dtype;
  int32_t rank;
  const int64_t* shape;
} firesteel_tensor;

/* An input or an output. Each array has `rank` entries. Later versions may add members at the end,
 * so use only the pointers that the library gives. */
typedef struct firesteel_port {
  const char* name;
  firesteel_dtype dtype;
  int32_t rank;
  const int64_t* shape;   /* -1 for a size that is dynamic. */
  const int64_t* minimum; /* Inclusive bounds of each size. */
  const int64_t* maximum;
  const char* const* formulas; /* Such as "224" or "2*s0 + 1". */
  int32_t is_written;          /* Not 0 for an input that the model changes in place. */
} firesteel_port;
#endif

/* The header of an older library has defined only what is above. */
#ifndef FIRESTEEL_HAS_OPERATORS
#define FIRESTEEL_HAS_OPERATORS 1

/* Further values of firesteel_status. */
enum {
  FIRESTEEL_INTERRUPTED = 7,
  FIRESTEEL_OUTPUT_TOO_SMALL = 8 /* For a size that depends on the data. */
};

/* Further values of firesteel_dtype: two floats, the real part first. */
enum { FIRESTEEL_COMPLEX64 = 10, FIRESTEEL_COMPLEX128 = 11 };

typedef int32_t firesteel_argument_kind;
enum {
  FIRESTEEL_ARGUMENT_NONE = 0,
  FIRESTEEL_ARGUMENT_BOOL = 1,
  FIRESTEEL_ARGUMENT_INTEGER = 2,
  FIRESTEEL_ARGUMENT_REAL = 3,
  FIRESTEEL_ARGUMENT_STRING = 4, /* Also a dtype or a device, such as "float32". */
  FIRESTEEL_ARGUMENT_TENSOR = 5,
  FIRESTEEL_ARGUMENT_LIST = 6
};

/* An argument of a custom operator. The members that its kind has no use for are zero. */
typedef struct firesteel_argument {
  const char* name; /* As in the operator's schema. The items of a list have "". */
  firesteel_argument_kind kind;
  int32_t is_written; /* Not 0 for a tensor that the operator changes. It must change no other. */
  int64_t integer;    /* Also a bool. */
  double real;        /* Also an integer or a bool. */
  const char* string;
  firesteel_tensor tensor;
  const struct firesteel_argument* items;
  size_t item_count;
} firesteel_argument;

/* One call of a custom operator. What it points to lasts until the operator returns. Later versions
 * may add members at the end. */
typedef struct firesteel_call {
  const char* name; /* Such as "mylib::scale". */
  /* In the order of the schema. The file lacks those that the model left at their defaults. */
  const firesteel_argument* arguments;
  size_t argument_count;
  /* To be filled in. Where a shape has -1, the operator chooses the size, and `data` is NULL. */
  const firesteel_tensor* outputs;
  size_t output_count;
  /* The argument of this name, or NULL if it is absent or None. */
  const firesteel_argument* (*find)(const struct firesteel_call* call, const char* name);
  /* Gives such an output its shape, and returns its memory. If that is NULL, the call has failed,
   * and the operator should return. */
  void* (*allocate)(const struct firesteel_call* call, size_t output, const int64_t* shape);
} firesteel_call;

/* It runs on the thread that has called the model. It returns NULL, or the cause of its failure in
 * a string that outlasts it, such as a literal. */
typedef const char* (*firesteel_operator)(const firesteel_call* call, void* user_data);

/* For the command, Python and C++, a shared library defines custom operators by exporting
 *
 *   const firesteel_definition* firesteel_operators(void);
 *
 * which returns an array that ends with a NULL name. */
typedef struct firesteel_definition {
  const char* name;
  firesteel_operator function;
  void* user_data;
} firesteel_definition;
#endif
/* NOLINTEND */
