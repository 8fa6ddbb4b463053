// Every construct of the language can be built, and gives the module that its text does.
#include "check.h"

#define NONE NULL, 0

static irpass_builder *new_builder(void) {
  irpass_builder *b;
  OK(irpass_builder_new(NULL, &b));
  return b;
}

// Frees the builder.
static void builds(irpass_builder *b, const char *text) {
  irpass_module *module;
  OK(irpass_builder_finish(b, &module));
  irpass_builder_free(b);
  SAME_MODULE(module, text);
  irpass_module_free(module);
}

// Frees the builder.
#define REFUSES(b, code, words)                              \
  do {                                                       \
    irpass_module *module;                                   \
    FAILS(irpass_builder_finish(b, &module), code, words);   \
    irpass_builder_free(b);                                  \
  } while (0)

static irpass_expr param(irpass_builder *b, const char *name, const char *type_text) {
  irpass_type *type = parse_type(type_text);
  irpass_expr built = irpass_build_param(b, name, type);
  irpass_type_free(type);
  return built;
}

static void operators_tuples_and_attributes(void) {
  irpass_builder *b = new_builder();
  irpass_type *rows;
  OK(irpass_type_new_tensor(IRPASS_FLOAT32, (int64_t[]){IRPASS_DIM_OPEN, IRPASS_DIM_OPEN, 4},
                            (const char *[]){"batch", NULL, NULL}, 3, &rows));
  irpass_expr x = irpass_build_param(b, "x", rows);
  irpass_type_free(rows);
  irpass_expr parts = irpass_build_op(b, "split", &x, 1, ATTRS(irpass_attr_int("indices_or_sections", 2), irpass_attr_int("axis", 2)));
  irpass_expr half = irpass_build_field(b, parts, 1);
  irpass_expr sum = irpass_build_op(b, "sum", &half, 1, ATTRS(irpass_attr_ints("axis", SHAPE(1, 2)), irpass_attr_bool("keepdims", true)));
  irpass_expr leaky = irpass_build_op(b, "nn.leaky_relu", &sum, 1, ATTRS(irpass_attr_float("alpha", 0.25)));
  irpass_expr cast = irpass_build_op(b, "cast", &leaky, 1, ATTRS(irpass_attr_string("dtype", "int8")));

  char *printed;
  OK(irpass_type_print(irpass_expr_type(irpass_builder_function(b), cast), &printed));
  SAME_TEXT(printed, "Tensor[(batch, 1, 1), int8]");
  irpass_string_free(printed);

  irpass_build_define(b, "main", irpass_build_tuple(b, EXPRS(cast, irpass_build_scalar(b, IRPASS_INT64, 7))), NULL);
  builds(b, "def @main(%x: Tensor[(batch, ?, 4), float32]) {"
            "  %0 = sum(split(%x, indices_or_sections=2, axis=2).1, axis=[1, 2], keepdims=True);"
            "  (cast(nn.leaky_relu(%0, alpha=0.25f), dtype=\"int8\"), 7i64) }");
}

static void recursion_branches_closures_and_references(void) {
  irpass_builder *b = new_builder();
  irpass_type *counter = parse_type("fn (int32) -> int32");
  irpass_expr n = param(b, "n", "int32");
  irpass_expr cell = irpass_build_ref_new(b, n, NULL);
  irpass_build_begin_function(b);
  irpass_expr i = param(b, "i", "int32"), self = irpass_build_recur(b, counter);
  irpass_build_begin_if(b, irpass_build_op(b, "less", EXPRS(i, n), NONE));
  irpass_build_ref_write(b, cell, i);
  irpass_expr next = irpass_build_op(b, "add", EXPRS(i, irpass_build_scalar(b, IRPASS_INT32, 1)), NONE);
  irpass_build_else(b, irpass_build_call(b, self, &next, 1, NULL));
  irpass_expr content = irpass_build_ref_read(b, cell);
  irpass_expr branch = irpass_build_end_if(b, irpass_build_call(b, irpass_build_global(b, "later", counter), &content, 1, NULL));
  irpass_attr tag = irpass_attr_string("Tag", "loop");
  irpass_signature tagged = {.size = sizeof tagged, .attrs = &tag, .attr_count = 1};
  irpass_expr loop = irpass_build_end_function(b, branch, &tagged);
  irpass_build_define(b, "main", irpass_build_call(b, loop, &n, 1, NULL), NULL);
  irpass_build_define(b, "later", param(b, "v", "int32"), NULL);
  irpass_build_define(b, "unwanted", irpass_build_tuple(b, NONE), NULL);
  irpass_build_remove(b, "unwanted");
  irpass_type_free(counter);
  builds(b, "def @later(%v: int32) { %v }"
            "def @main(%n: int32) {"
            "  let %cell = ref(%n);"
            "  let %loop = fn (%i: int32, Tag=\"loop\") -> int32 {"
            "    if (%i < %n) { ref_write(%cell, %i); %loop(%i + 1) } else { @later(ref_read(%cell)) } };"
            "  %loop(%n) }");
}

static void generic_data_types_and_match(void) {
  irpass_builder *b = new_builder();
  const char *names[] = {"A"};
  irpass_type *a, *chain, *f32 = parse_type("float32"), *floats;
  OK(irpass_type_new_var("A", &a));
  OK(irpass_type_new_data("Chain", TYPES(a), &chain));
  OK(irpass_type_new_data("Chain", TYPES(f32), &floats));
  irpass_constructor constructors[] = {{"Link", TYPES(a, chain)}, {"End", NONE}};
  irpass_build_data_type(b, &(irpass_data_type){"Chain", names, 1, constructors, 2});

  irpass_expr list = irpass_build_param(b, "c", chain), fallback = irpass_build_param(b, "d", a), head;
  irpass_case fields[] = {{.kind = IRPASS_CASE_BIND}, {.kind = IRPASS_CASE_WILDCARD}};
  irpass_build_begin_match(b, list);
  irpass_build_begin_arm(b, &(irpass_case){IRPASS_CASE_CONSTRUCTOR, "Link", fields, 2}, &head, 1);
  irpass_build_end_arm(b, head);
  irpass_build_begin_arm(b, &fields[1], NONE);
  irpass_build_end_arm(b, fallback);
  irpass_signature generic = {.size = sizeof generic, .type_params = names, .type_param_count = 1, .result = a};
  irpass_build_define(b, "first", irpass_build_end_match(b, false), &generic);

  irpass_expr x = irpass_build_param(b, "x", f32), end = irpass_build_construct(b, "End", NONE, floats);
  irpass_expr link = irpass_build_construct(b, "Link", EXPRS(x, end), NULL);
  irpass_build_define(b, "main", irpass_build_call(b, irpass_build_global(b, "first", NULL), EXPRS(link, x), NULL), NULL);
  irpass_type *types[] = {a, chain, f32, floats};
  for (size_t i = 0; i < COUNT(types); i++) irpass_type_free(types[i]);
  builds(b, "type Chain[A] { Link(A, Chain[A]), End }"
            "def @first[A](%c: Chain[A], %d: A) -> A { match (%c) { Link(%h, _) => %h, _ => %d } }"
            "def @main(%x: float32) { @first(Link(%x, End), %x) }");
}

static void the_prelude_is_added_once(void) {
  irpass_builder *b = new_builder();
  irpass_build_prelude(b);
  irpass_build_prelude(b);
  irpass_expr x = param(b, "x", "float32");
  irpass_build_define(b, "main", irpass_build_call(b, irpass_build_global(b, "id", NULL), &x, 1, NULL), NULL);
  builds(b, "#[prelude]\ndef @main(%x: float32) { @id(%x) }");
}

static void a_run_time_error_has_the_hosts_place(void) {
  irpass_builder *b = new_builder();
  irpass_expr zero = param(b, "n", "int32");
  irpass_build_place(b, "source.lang", 12, 5);
  irpass_build_define(b, "main", irpass_build_op(b, "divide", EXPRS(zero, zero), NONE), NULL);
  irpass_module *module;
  OK(irpass_builder_finish(b, &module));
  irpass_builder_free(b);
  irpass_executable *executable = compiled(module, true);
  irpass_tensor *input, *output;
  OK(irpass_tensor_new(IRPASS_INT32, NONE, NULL, &input));
  FAILS(irpass_run(executable, TENSORS(input), &output, 1, NULL), RUN, "source.lang:12:5");
  irpass_tensor_free(input);
  irpass_executable_free(executable);
}

static void the_first_error_is_kept(void) {
  irpass_builder *b = new_builder();
  irpass_expr x = param(b, "x", "Tensor[(2), float32]"), y = param(b, "y", "Tensor[(3), float32]");
  CHECK(!irpass_builder_error(b));
  irpass_expr sum = irpass_build_op(b, "add", EXPRS(x, y), NONE);
  CHECK(!sum.owner && irpass_error_code(irpass_builder_error(b)) == IRPASS_ERROR_TYPE);
  CHECK(!irpass_build_op(b, "exp", &x, 1, NONE).owner);
  irpass_build_define(b, "main", irpass_build_op(b, "unheard_of", &sum, 1, NONE), NULL);
  REFUSES(b, TYPE, "do not broadcast");
}

static void building_goes_on_once_the_error_is_taken(void) {
  irpass_builder *b = new_builder();
  irpass_expr x = param(b, "x", "float32");
  irpass_build_place(b, "source.lang", 3, 9);
  irpass_build_op(b, "logical_not", &x, 1, NONE);
  FAILS(irpass_builder_take_error(b), TYPE, "source.lang:3:9");
  OK(irpass_builder_take_error(b));
  irpass_build_define(b, "main", irpass_build_op(b, "exp", &x, 1, NONE), NULL);

  // The branches differ in type, so the `if` is lost, and the global with it.
  irpass_expr flag = param(b, "flag", "bool");
  irpass_build_begin_if(b, flag);
  irpass_build_else(b, flag);
  irpass_build_end_if(b, irpass_build_scalar(b, IRPASS_INT8, 1));
  FAILS(irpass_builder_take_error(b), TYPE, "source.lang:3:9");
  irpass_build_define(b, "broken", flag, NULL);
  FAILS(irpass_builder_take_error(b), ARGUMENT, "has failed");
  irpass_build_discard(b);
  irpass_build_tuple(b, &flag, 1);
  FAILS(irpass_builder_take_error(b), ARGUMENT, "has ended");
  irpass_build_scalar(b, IRPASS_INT64, 9007199254740993.0);
  FAILS(irpass_builder_take_error(b), ARGUMENT, "too large");
  builds(b, "def @main(%x: float32) { exp(%x) }");
}

static void functions_of_other_modules_are_imported(void) {
  irpass_module *other = parse("type Box { Boxed(int8) } def @main(%x: float32) { @half(%x) }"
                               "def @half(%x: float32) { %x / 2f } def @box() { Boxed(1i8) }"), *module;
  irpass_builder *b = new_builder();
  irpass_build_import(b, "first", irpass_module_find_function(other, "main"));
  FAILS(irpass_builder_finish(b, &module), TYPE, "@half is used but not defined");
  irpass_build_import(b, "half", irpass_module_find_function(other, "half"));
  irpass_build_import(b, "box", irpass_module_find_function(other, "box"));
  FAILS(irpass_builder_finish(b, &module), TYPE, "Box");
  irpass_build_data_type(b, irpass_module_data_type(other, 0));
  irpass_module_free(other);

  irpass_type *box;
  OK(irpass_builder_parse_type(b, "Box", &box));
  irpass_build_define(b, "same", irpass_build_param(b, "b", box), NULL);
  irpass_type_free(box);
  builds(b, "type Box { Boxed(int8) } def @first(%x: float32) { @half(%x) } def @half(%x: float32) { %x / 2f }"
            "def @box() { Boxed(1i8) } def @same(%b: Box) { %b }");
}

static void misuse_is_an_error(void) {
  irpass_builder *b = new_builder();
  irpass_expr stale = param(b, "x", "bool");
  irpass_build_define(b, "f", stale, NULL);
  param(b, "y", "bool");
  irpass_build_define(b, "g", stale, NULL);
  REFUSES(b, ARGUMENT, "has ended");

  b = new_builder();
  irpass_expr flag = param(b, "x", "bool");
  irpass_build_begin_if(b, flag);
  irpass_expr inner = irpass_build_op(b, "logical_not", &flag, 1, NONE);
  irpass_build_else(b, inner);
  irpass_build_end_if(b, inner);
  REFUSES(b, TYPE, "outside the branch");

  b = new_builder();
  irpass_build_data_type(b, &(irpass_data_type){"Step", NULL, 0, &(irpass_constructor){"add", NULL, 0}, 1});
  REFUSES(b, TYPE, "`add` is an operator");
  b = new_builder();
  irpass_build_begin_function(b);
  irpass_build_end_if(b, param(b, "x", "bool"));
  REFUSES(b, ARGUMENT, "does not follow");

  b = new_builder();
  irpass_build_begin_if(b, param(b, "x", "bool"));
  param(b, "y", "bool");
  REFUSES(b, ARGUMENT, "parameter cannot be added");

  b = new_builder();
  param(b, "x", "bool");
  REFUSES(b, ARGUMENT, "irpass_build_define");

  b = new_builder();
  irpass_type *type = parse_type("fn () -> int32");
  irpass_build_define(b, "main", irpass_build_global(b, "missing", type), NULL);
  irpass_type_free(type);
  REFUSES(b, TYPE, "@missing is used but not defined");

  b = new_builder();
  OK(irpass_type_new_var("A", &type));
  irpass_build_define(b, "main", irpass_build_param(b, "x", type), NULL);
  irpass_type_free(type);
  REFUSES(b, TYPE, "type parameter A");

  b = new_builder();
  irpass_build_scalar(b, IRPASS_UINT8, 256);
  REFUSES(b, ARGUMENT, "uint8 cannot hold 256");

  b = new_builder();
  irpass_attr endless = irpass_attr_list("axis", &endless, 1);
  flag = param(b, "x", "bool");
  irpass_build_op(b, "sum", &flag, 1, &endless, 1);
  REFUSES(b, LIMIT, "nest");
}

int main(void) {
  operators_tuples_and_attributes();
  recursion_branches_closures_and_references();
  generic_data_types_and_match();
  the_prelude_is_added_once();
  a_run_time_error_has_the_hosts_place();
  the_first_error_is_kept();
  building_goes_on_once_the_error_is_taken();
  functions_of_other_modules_are_imported();
  misuse_is_an_error();
  return 0;
}
