// Tensors cross the boundary without a copy, through DLPack and through plain pointers.
#include "check.h"

// As a host's own dlpack.h declares it, here after our header.
typedef struct {
  void *data;
  struct { int32_t device_type, device_id; } device;
  int32_t ndim;
  struct { uint8_t code, bits; uint16_t lanes; } dtype;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;

typedef struct DLManagedTensorVersioned {
  struct { uint32_t major, minor; } version;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;

static float elements[8] = {0, 1, 2, 3, 4, 5, 6, 7};
static int deleted;

static void delete_managed(DLManagedTensorVersioned *self) { count_call(self->manager_ctx); }

static DLManagedTensorVersioned two_by_three(void) {
  static int64_t shape[] = {2, 3}, strides[] = {3, 1};
  deleted = 0;
  return (DLManagedTensorVersioned){{1, 3}, &deleted, delete_managed, 0, {elements, {1, 0}, 2, {2, 32, 1}, shape, strides, 4}};
}

static void dlpack_goes_both_ways_without_a_copy(void) {
  DLManagedTensorVersioned theirs = two_by_three(), *ours;
  irpass_tensor *tensor;
  OK(irpass_tensor_from_dlpack(&theirs, &tensor));
  CHECK(irpass_tensor_data(tensor) == elements + 1 && HOLDS(tensor, 1, 2, 3, 4, 5, 6));
  CHECK(irpass_tensor_rank(tensor) == 2 && irpass_tensor_shape(tensor)[1] == 3);
  OK(irpass_tensor_to_dlpack(tensor, &ours));
  irpass_tensor_free(tensor);

  const DLTensor *view = &ours->dl_tensor;
  CHECK(sizeof(DLTensor) == sizeof(irpass_dltensor) && ours->version.major == 1 && ours->flags == 0 && !deleted);
  CHECK(view->data == elements + 1 && view->device.device_type == 1 && view->ndim == 2 && view->byte_offset == 0);
  CHECK(view->dtype.code == 2 && view->dtype.bits == 32 && view->dtype.lanes == 1);
  CHECK(view->shape[0] == 2 && view->strides[0] == 3 && view->strides[1] == 1);
  ours->deleter(ours);
  CHECK(deleted == 1);
}

// With `change` made to a good tensor, it is refused, and deleted once.
#define REFUSED(change, code, words)                                   \
  do {                                                                 \
    DLManagedTensorVersioned managed = two_by_three();                 \
    DLTensor *t = &managed.dl_tensor;                                  \
    irpass_tensor *tensor;                                             \
    (void)t, change;                                                   \
    FAILS(irpass_tensor_from_dlpack(&managed, &tensor), code, words);  \
    CHECK(!tensor && deleted == 1);                                    \
  } while (0)

static void what_cannot_be_used_is_refused(void) {
  REFUSED(managed.version.major = 2, UNSUPPORTED, "DLPack 2");
  REFUSED(t->device.device_type = 2, ARGUMENT, "not on the CPU");
  REFUSED(t->ndim = -1, ARGUMENT, "rank");
  REFUSED(t->ndim = 1000, LIMIT, "rank");
  REFUSED(t->dtype.lanes = 4, ARGUMENT, "4 lanes");
  REFUSED(t->dtype.code = 5, ARGUMENT, "code 5");
  REFUSED(t->shape = NULL, ARGUMENT, "`shape` is NULL");
  REFUSED(t->shape = ((int64_t[]){2, -3}), ARGUMENT, "-3");
  REFUSED(t->shape = ((int64_t[]){INT64_MAX, 3}), LIMIT, "overflows");
  REFUSED(t->strides = ((int64_t[]){1, 2}), ARGUMENT, "not dense");
  REFUSED(t->strides = ((int64_t[]){0, 1}), ARGUMENT, "not dense");
  REFUSED(t->byte_offset = 2, ARGUMENT, "aligned");
  REFUSED(t->data = NULL, ARGUMENT, "`data` is NULL");
}

static void strides_that_do_not_matter_are_ignored(void) {
  DLManagedTensorVersioned managed[] = {two_by_three(), two_by_three(), two_by_three()};
  managed[0].dl_tensor.strides = NULL;
  managed[1].dl_tensor.shape = (int64_t[]){1, 3};
  managed[1].dl_tensor.strides = (int64_t[]){99, 1};
  managed[2].dl_tensor.shape = (int64_t[]){0, 7};
  managed[2].dl_tensor.data = NULL;
  for (size_t i = 0; i < COUNT(managed); i++) {
    irpass_tensor *tensor;
    OK(irpass_tensor_from_dlpack(&managed[i], &tensor));
    irpass_tensor_free(tensor);
  }
  CHECK(deleted == 3);
}

static void a_read_only_tensor_is_never_written(void) {
  DLManagedTensorVersioned theirs = two_by_three(), *ours;
  theirs.flags = 1;
  irpass_tensor *tensor;
  OK(irpass_tensor_from_dlpack(&theirs, &tensor));
  irpass_executable *negate = compiled(parse("def @main(%x: Tensor[(2, 3), float32]) { -%x }"), false);
  FAILS(irpass_run_into(negate, TENSORS(tensor), OUTPUTS(tensor), NULL), ARGUMENT, "read-only");
  OK(irpass_tensor_to_dlpack(tensor, &ours));
  CHECK(ours->flags == 1);
  ours->deleter(ours);
  irpass_tensor_free(tensor);
  irpass_executable_free(negate);
}

static void wrapped_memory_lasts_as_long_as_it_is_needed(void) {
  int destroyed = 0;
  irpass_tensor *tensor;
  irpass_tensor_map *params;
  OK(irpass_tensor_wrap(IRPASS_FLOAT32, SHAPE(2), elements, &destroyed, count_call, &tensor));
  OK(irpass_tensor_map_new(&params));
  OK(irpass_tensor_map_set(params, "w", tensor));
  irpass_module *module = parse("def @main(%w: Tensor[(2), float32]) { %w }"), *bound;
  OK(irpass_module_bind_params(module, NULL, params, &bound));
  irpass_tensor_free(tensor);
  irpass_tensor_map_free(params);
  irpass_module_free(module);
  CHECK(destroyed == 0);
  irpass_module_free(bound);
  CHECK(destroyed == 1);
  FAILS(irpass_tensor_wrap(7, SHAPE(2), elements, &destroyed, count_call, &tensor), ARGUMENT, "no data type");
  CHECK(destroyed == 2);
  FAILS(irpass_tensor_new(IRPASS_FLOAT32, SHAPE(INT64_C(1) << 59), NULL, &tensor), MEMORY, "cannot allocate");
}

static void files_keep_names_and_elements(void) {
  const char *paths[] = {"t.safetensors", "t.npz", "t.params"};
  irpass_tensor *first = FLOATS(1, 2), *second = FLOATS(3);
  irpass_tensor_map *saved, *loaded;
  OK(irpass_tensor_map_new(&saved));
  OK(irpass_tensor_map_set(saved, "z", second));
  OK(irpass_tensor_map_set(saved, "a.b", second));
  OK(irpass_tensor_map_set(saved, "z", first));
  for (size_t i = 0; i < COUNT(paths); i++) {
    OK(irpass_tensor_map_save(saved, paths[i]));
    OK(irpass_tensor_map_new(&loaded));
    OK(irpass_tensor_map_load(loaded, paths[i]));
    FAILS(irpass_tensor_map_read(loaded, "nonsense", 8), FORMAT, "not a .safetensors");
    CHECK(irpass_tensor_map_count(loaded) == 2 && !irpass_tensor_map_get(loaded, "a"));
    SAME_TEXT(irpass_tensor_map_name(loaded, 1), "a.b");
    CHECK(HOLDS(irpass_tensor_map_get(loaded, "z"), 1, 2));
    irpass_tensor_map_free(loaded);
  }
  irpass_tensor_map_free(saved);
  irpass_tensor_free(first);
  irpass_tensor_free(second);
}

int main(void) {
  dlpack_goes_both_ways_without_a_copy();
  what_cannot_be_used_is_refused();
  strides_that_do_not_matter_are_ignored();
  a_read_only_tensor_is_never_written();
  wrapped_memory_lasts_as_long_as_it_is_needed();
  files_keep_names_and_elements();
  return 0;
}
