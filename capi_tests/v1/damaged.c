// Tensor files in all their forms are read right, and damaged files and pipeline texts are errors, never faults.
#include "check.h"

// What numpy.savez_compressed writes for `f`, the numbers 0 to 23 as big-endian int16 of shape (2, 3, 4) in Fortran
// order, and for `flag`, a scalar True.
static const char numpy_archive[] =
    "\x50\x4b\x03\x04\x2d\x00\x00\x00\x08\x00\x00\x00\x21\x00\x7a\xd8\x05\xcf\xff\xff\xff\xff\xff\xff\xff\xff\x05\x00"
    "\x14\x00\x66\x2e\x6e\x70\x79\x01\x00\x10\x00\xb0\x00\x00\x00\x00\x00\x00\x00\x78\x00\x00\x00\x00\x00\x00\x00\x9b"
    "\xec\x17\xea\x1b\x10\xc9\xc8\x50\xc6\x50\xad\x9e\x92\x5a\x9c\x5c\xa4\x6e\xa5\xa0\x6e\x97\x69\xa4\xae\xa3\xa0\x9e"
    "\x96\x5f\x54\x52\x94\x98\x17\x9f\x5f\x94\x92\x0a\x12\x0f\x29\x2a\x4d\x05\x0a\x17\x67\x24\x16\xa4\x02\xb9\x1a\x46"
    "\x3a\x0a\xc6\x3a\x0a\x26\x9a\x3a\x0a\xb5\x0a\x64\x02\x2e\x06\x06\x06\x1e\x06\x16\x06\x01\x06\x0e\x06\x11\x06\x46"
    "\x06\x5e\x06\x56\x06\x41\x06\x4e\x06\x51\x06\x26\x06\x3e\x06\x36\x06\x21\x06\x2e\x06\x31\x06\x66\x06\x7e\x06\x76"
    "\x06\x61\x06\x6e\x06\x71\x00\x50\x4b\x03\x04\x2d\x00\x00\x00\x08\x00\x00\x00\x21\x00\x82\x2d\xf8\xd3\xff\xff\xff"
    "\xff\xff\xff\xff\xff\x08\x00\x14\x00\x66\x6c\x61\x67\x2e\x6e\x70\x79\x01\x00\x10\x00\x81\x00\x00\x00\x00\x00\x00"
    "\x00\x43\x00\x00\x00\x00\x00\x00\x00\x9b\xec\x17\xea\x1b\x10\xc9\xc8\x50\xc6\x50\xad\x9e\x92\x5a\x9c\x5c\xa4\x6e"
    "\xa5\xa0\x5e\x93\x64\xa8\xae\xa3\xa0\x9e\x96\x5f\x54\x52\x94\x98\x17\x9f\x5f\x94\x92\x0a\x12\x77\x4b\xcc\x29\x4e"
    "\x05\x8a\x17\x67\x24\x16\xa4\x02\xf9\x1a\x9a\x3a\x0a\xb5\x0a\x14\x01\x2e\x46\x00\x50\x4b\x01\x02\x2d\x03\x2d\x00"
    "\x00\x00\x08\x00\x00\x00\x21\x00\x7a\xd8\x05\xcf\x78\x00\x00\x00\xb0\x00\x00\x00\x05\x00\x00\x00\x00\x00\x00\x00"
    "\x00\x00\x00\x00\x80\x01\x00\x00\x00\x00\x66\x2e\x6e\x70\x79\x50\x4b\x01\x02\x2d\x03\x2d\x00\x00\x00\x08\x00\x00"
    "\x00\x21\x00\x82\x2d\xf8\xd3\x43\x00\x00\x00\x81\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x80"
    "\x01\xaf\x00\x00\x00\x66\x6c\x61\x67\x2e\x6e\x70\x79\x50\x4b\x05\x06\x00\x00\x00\x00\x02\x00\x02\x00\x69\x00\x00"
    "\x00\x2c\x01\x00\x00\x00\x00";

static uint64_t state = 1;

static size_t below(size_t bound) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (size_t)(state >> 33) % bound;
}

// The bytes go into a block of their own size, so that valgrind sees a read past them.
static irpass_code read_tensors(const char *bytes, size_t size) {
  char *copy = memcpy(malloc(size + !size), bytes, size);
  irpass_tensor_map *map;
  OK(irpass_tensor_map_new(&map));
  irpass_error *error = irpass_tensor_map_read(map, copy, size);
  irpass_code code = irpass_error_code(error);
  if (code == IRPASS_ERROR_INTERNAL || code == IRPASS_ERROR_MEMORY) OK(error);
  irpass_error_free(error);
  irpass_tensor_map_free(map);
  free(copy);
  return code;
}

static void damage(const char *bytes, size_t size) {
  CHECK(read_tensors(bytes, size) == IRPASS_OK);
  for (size_t shorter = size % 7; shorter < size; shorter += 7) CHECK(read_tensors(bytes, shorter) == IRPASS_ERROR_FORMAT);
  for (int round = 0; round < 400; round++) {
    char copy[4096];
    memcpy(copy, bytes, size);
    for (size_t changes = 1 + below(3); changes; changes--) {
      size_t at = below(size), run = below(4) ? 1 : 1 + below(8);
      memset(copy + at, below(2) ? "\x00\xff\x7f\x80""9"[below(5)] : (char)below(256), at + run < size ? run : 1);
    }
    read_tensors(copy, size);
  }
}

static void numpys_orders_are_undone(void) {
  irpass_tensor_map *map;
  OK(irpass_tensor_map_new(&map));
  OK(irpass_tensor_map_read(map, numpy_archive, sizeof numpy_archive - 1));
  const irpass_tensor *f = irpass_tensor_map_get(map, "f"), *flag = irpass_tensor_map_get(map, "flag");
  CHECK(irpass_tensor_dtype(f) == IRPASS_INT16 && !memcmp(irpass_tensor_shape(f), (int64_t[]){2, 3, 4}, 24));
  for (int i = 0; i < 24; i++) CHECK(((const int16_t *)irpass_tensor_data(f))[i] == i);
  CHECK(irpass_tensor_dtype(flag) == IRPASS_BOOL && irpass_tensor_rank(flag) == 0 && *(const char *)irpass_tensor_data(flag) == 1);
  irpass_tensor_map_free(map);
  damage(numpy_archive, sizeof numpy_archive - 1);
}

static void every_type_goes_through(const char *path) {
  const irpass_dtype dtypes[] = {IRPASS_BOOL, IRPASS_INT8, IRPASS_INT16, IRPASS_INT32, IRPASS_INT64, IRPASS_UINT8, IRPASS_UINT16,
                                 IRPASS_UINT32, IRPASS_UINT64, IRPASS_FLOAT16, IRPASS_FLOAT32, IRPASS_FLOAT64, IRPASS_BFLOAT16};
  const char elements[32] = {1, 0, 1, 1, 2, 3, 4, 5, 6};
  size_t count = COUNT(dtypes) - (strstr(path, "npz") != NULL);
  irpass_tensor_map *saved, *loaded;
  OK(irpass_tensor_map_new(&saved));
  OK(irpass_tensor_map_new(&loaded));
  for (size_t i = 0; i < count; i++) {
    irpass_tensor *tensor;
    OK(irpass_tensor_new(dtypes[i], (int64_t[]){2, 2, 0}, (i + 2) % 4, elements, &tensor));
    OK(irpass_tensor_map_set(saved, irpass_dtype_name(dtypes[i]), tensor));
    irpass_tensor_free(tensor);
  }
  OK(irpass_tensor_map_save(saved, path));
  CHECK(!rename(path, "no-ending"));
  OK(irpass_tensor_map_load(loaded, "no-ending"));
  for (size_t i = 0; i < count; i++) {
    const irpass_tensor *tensor = irpass_tensor_map_get(loaded, irpass_dtype_name(dtypes[i]));
    CHECK(irpass_tensor_dtype(tensor) == dtypes[i] && irpass_tensor_rank(tensor) == (i + 2) % 4);
    CHECK(!memcmp(irpass_tensor_data(tensor), elements, irpass_tensor_byte_size(tensor)));
  }
  irpass_tensor_map_free(saved);
  irpass_tensor_map_free(loaded);

  char bytes[4096];
  FILE *file = fopen("no-ending", "rb");
  size_t size = fread(bytes, 1, sizeof bytes, file);
  CHECK(size < sizeof bytes && !fclose(file));
  damage(bytes, size);
}

static void pipeline_text_is_parsed_or_refused(void) {
  const char *pieces[] = {"gradient(", "fission(", "repeat(", "dce", "InferType", "wrt=", "parts=", "max=", "mode=", ")", ")", "[",
                          "]", ",", ", ", "=", "\"", "'", "\\", "x", "2", "-1", "1e999", "9999999999GiB", "None", "\xc3\xa9", "\n"};
  int parsed = 0;
  for (int round = 0; round < 1500; round++) {
    char text[256] = "";
    for (size_t count = below(9); count; count--) strcat(text, pieces[below(COUNT(pieces))]);
    irpass_pipeline *pipeline;
    irpass_error *error = irpass_pipeline_parse(text, &pipeline);
    if (error) CHECK(irpass_error_column(error) > 0), FAILS(error, SYNTAX, "<pipeline>");
    parsed += !error;
    irpass_pipeline_free(pipeline);
  }
  CHECK(parsed > 0);

  static char deep[7001];
  irpass_pipeline *pipeline;
  for (int level = 0; level < 1000; level++) strcat(deep, "repeat(");
  FAILS(irpass_pipeline_parse(deep, &pipeline), SYNTAX, "nest");
}

int main(void) {
  numpys_orders_are_undone();
  every_type_goes_through("t.safetensors");
  every_type_goes_through("t.npz");
  every_type_goes_through("t.params");
  pipeline_text_is_parsed_or_refused();
  return 0;
}
