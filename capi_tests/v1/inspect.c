// A module can be walked as a graph, and shows so much that a copy can be built from what it shows.
#include "check.h"

static const irpass_node *node_of(const irpass_function *f, irpass_expr expr) {
  const irpass_node *node;
  OK(irpass_expr_node(f, expr, &node));
  return node;
}

static irpass_expr named(const irpass_function *f, const char *name) {
  irpass_expr expr;
  OK(irpass_function_find_expr(f, name, &expr));
  return expr;
}

static bool same(irpass_expr a, irpass_expr b) { return a.owner == b.owner && a.index == b.index; }

static void a_function_is_a_graph(void) {
  irpass_module *module = parse("def @main(%x: Tensor[(n, 4), float32]) {\n"
                                "  let %top = exp(%x);\n"
                                "  let %left = sum(%top, axis=1, keepdims=True);\n"
                                "  let %right = multiply(%top, %top);\n"
                                "  let %join = add(%left, %right);\n"
                                "  tanh(%join) }");
  const irpass_function *f = irpass_module_find_function(module, "main");
  CHECK(f == irpass_module_function(module, 0) && !irpass_module_function(module, 1));
  irpass_expr top = named(f, "top"), left = named(f, "left"), right = named(f, "right"), join = named(f, "join"), found;

  const irpass_node *sum = node_of(f, left);
  CHECK(sum->kind == IRPASS_NODE_OP && sum->operand_count == 1 && same(sum->operands[0], top));
  SAME_TEXT(sum->symbol, "sum");
  SAME_TEXT(sum->name, "left");
  SAME_TEXT(irpass_expr_op(f, top), "exp");
  CHECK(sum->line == 3 && sum->column == 15);
  const irpass_attr *axis = irpass_attr_find(sum->attrs, sum->attr_count, "axis");
  CHECK(axis->kind == IRPASS_ATTR_INTS && axis->count == 1 && axis->integers[0] == 1);
  CHECK(irpass_attr_find(sum->attrs, sum->attr_count, "exclude")->kind == IRPASS_ATTR_BOOL);
  CHECK(irpass_type_dtype(sum->type) == IRPASS_FLOAT32 && irpass_type_rank(sum->type) == 2);
  CHECK(irpass_type_dim(sum->type, 0) == IRPASS_DIM_OPEN && irpass_type_dim(sum->type, 1) == 1);
  SAME_TEXT(irpass_type_dim_name(sum->type, 0), "n");

  const irpass_expr *users;
  size_t count;
  OK(irpass_expr_users(f, top, &users, &count));
  CHECK(count == 3 && same(users[0], left) && same(users[1], right) && same(users[2], right));
  OK(irpass_expr_dominator(f, join, &found));
  CHECK(same(found, top));
  OK(irpass_expr_post_dominator(f, top, &found));
  CHECK(same(found, join));
  OK(irpass_expr_dominator(f, named(f, "x"), &found));
  CHECK(!found.owner);

  CHECK(irpass_function_expr_count(f) == 6 && !irpass_function_expr(f, 6).owner);
  for (size_t i = 0; i < 6; i++) {
    const irpass_node *node = node_of(f, irpass_function_expr(f, i));
    for (size_t k = 0; k < node->operand_count; k++) CHECK(node->operands[k].index < i);
  }
  found = (irpass_expr){top.owner, 6};
  FAILS(irpass_expr_node(f, found, &sum), ARGUMENT, "no expression number 6");

  irpass_module *part;
  OK(irpass_module_extract(module, "main", &top, 1, &right, 1, &part));
  irpass_module_free(module);
  SAME_MODULE(part, "def @main(%top: Tensor[(n, 4), float32]) { multiply(%top, %top) }");
  irpass_module_free(part);
}

static void types_come_apart(void) {
  irpass_type *open = parse_type("Tensor[(?), int8]"), *ref, *pair, *a, *function;
  CHECK(irpass_type_equal(open, open) && !irpass_type_provably_equal(open, open));
  OK(irpass_type_new_ref(open, &ref));
  OK(irpass_type_new_var("A", &a));
  OK(irpass_type_new_tuple(TYPES(ref, a), &pair));
  OK(irpass_type_new_function(ARRAY(const char *, "A"), TYPES(a), pair, &function));
  irpass_type *parsed = parse_type("fn [A](A) -> (ref(Tensor[(?), int8]), A)"), *kept;
  CHECK(irpass_type_equal(function, parsed) && irpass_type_get_kind(parsed) == IRPASS_TYPE_FUNCTION);
  SAME_TEXT(irpass_type_type_param(parsed, 0), "A");
  SAME_TEXT(irpass_type_name(irpass_type_child(parsed, 0)), "A");
  CHECK(irpass_type_child_count(parsed) == 2 && !irpass_type_child(parsed, 2));
  OK(irpass_type_share(irpass_type_child(irpass_type_child(parsed, 1), 0), &kept));
  irpass_type *types[] = {open, ref, pair, a, function, parsed};
  for (size_t i = 0; i < COUNT(types); i++) irpass_type_free(types[i]);
  CHECK(irpass_type_get_kind(kept) == IRPASS_TYPE_REF);
  SAME_TEXT(irpass_dtype_name(irpass_type_dtype(irpass_type_child(kept, 0))), "int8");
  irpass_type_free(kept);

  FAILS(irpass_type_parse("float32 more", NULL, &kept), SYNTAX, "end of the type");
  FAILS(irpass_type_new_tensor(IRPASS_INT8, (int64_t[]){-2}, NULL, 1, &kept), ARGUMENT, "-2");
  FAILS(irpass_type_new_tensor(IRPASS_INT8, (int64_t[]){INT64_MAX, 2}, NULL, 2, &kept), LIMIT, "overflows");
}

typedef struct {
  const irpass_function *old;
  irpass_builder *b;
  // The new expression for each old one.
  irpass_expr *map;
} copier;

static irpass_expr copy_expr(copier *c, const irpass_node *node);

static irpass_expr copy_body(copier *c, const irpass_region *region) {
  for (size_t i = 0; i < region->expr_count; i++)
    c->map[region->exprs[i].index] = copy_expr(c, node_of(c->old, region->exprs[i]));
  return c->map[region->result.index];
}

static irpass_expr copy_function(copier *c, const irpass_region *body) {
  for (size_t i = 0; i < body->param_count; i++) {
    const irpass_node *param = node_of(c->old, body->params[i]);
    c->map[body->params[i].index] = irpass_build_param(c->b, param->name, param->type);
  }
  if (body->recur.owner) c->map[body->recur.index] = irpass_build_recur(c->b, irpass_expr_type(c->old, body->recur));
  return copy_body(c, body);
}

static irpass_signature signature_of(const irpass_type *type, const irpass_attr *attrs, size_t count, const char **names) {
  irpass_signature signature = {.size = sizeof signature, .type_params = names, .attrs = attrs, .attr_count = count};
  while ((*names++ = irpass_type_type_param(type, signature.type_param_count))) signature.type_param_count++;
  signature.result = irpass_type_child(type, irpass_type_child_count(type) - 1);
  return signature;
}

static irpass_expr copy_expr(copier *c, const irpass_node *node) {
  irpass_builder *b = c->b;
  irpass_expr args[8];
  const char *names[8];
  size_t count = node->operand_count;
  for (size_t i = 0; i < count; i++) args[i] = c->map[node->operands[i].index];
  switch (node->kind) {
    case IRPASS_NODE_CONSTANT: return irpass_build_constant(b, node->constant);
    case IRPASS_NODE_GLOBAL: return irpass_build_global(b, node->symbol, node->type);
    case IRPASS_NODE_OP: return irpass_build_op(b, node->symbol, args, count, node->attrs, node->attr_count);
    case IRPASS_NODE_TUPLE: return irpass_build_tuple(b, args, count);
    case IRPASS_NODE_FIELD: return irpass_build_field(b, args[0], node->field);
    case IRPASS_NODE_CALL: return irpass_build_call(b, args[0], args + 1, count - 1, node->type);
    case IRPASS_NODE_CONSTRUCT: return irpass_build_construct(b, node->symbol, args, count, node->type);
    case IRPASS_NODE_REF_NEW: return irpass_build_ref_new(b, args[0], irpass_type_child(node->type, 0));
    case IRPASS_NODE_REF_READ: return irpass_build_ref_read(b, args[0]);
    case IRPASS_NODE_REF_WRITE: return irpass_build_ref_write(b, args[0], args[1]);
    case IRPASS_NODE_FUNCTION: {
      irpass_signature signature = signature_of(node->type, node->attrs, node->attr_count, names);
      irpass_build_begin_function(b);
      return irpass_build_end_function(b, copy_function(c, node->regions[0]), &signature);
    }
    case IRPASS_NODE_IF:
      irpass_build_begin_if(b, args[0]);
      irpass_build_else(b, copy_body(c, node->regions[0]));
      return irpass_build_end_if(b, copy_body(c, node->regions[1]));
    default:
      CHECK(node->kind == IRPASS_NODE_MATCH);
      irpass_build_begin_match(b, args[0]);
      for (size_t i = 0; i < node->region_count; i++) {
        const irpass_region *arm = node->regions[i];
        irpass_build_begin_arm(b, arm->arm, args, arm->param_count);
        for (size_t k = 0; k < arm->param_count; k++) c->map[arm->params[k].index] = args[k];
        irpass_build_end_arm(b, copy_body(c, arm));
      }
      return irpass_build_end_match(b, node->partial);
  }
}

static void the_prelude_and_more_can_be_copied(void) {
  const char *text = "#[prelude]\n"
                     "def @main(%x: Tensor[(2, 3), float32], Note=[\"a\", 1.5f, None]) {"
                     "  let %r = ref(nn.pad(%x, 0f, pad_width=[[0, 1], [2, 0]]));"
                     "  let %loop = fn (%n: int32) -> () { if (%n > 0) { ref_write(%r, -ref_read(%r)); %loop(%n - 1) } else { () } };"
                     "  %loop(3);"
                     "  match? ((Some(ref_read(%r)), 1)) { (Some(%v), _) => fn (%a: float32, Primitive=1) { %a }(sum(%v)) } }";
  irpass_module *module = parse(text), *copy;
  irpass_builder *b;
  OK(irpass_builder_new(NULL, &b));
  for (size_t i = 0; irpass_module_data_type(module, i); i++) irpass_build_data_type(b, irpass_module_data_type(module, i));
  for (size_t i = 0; i < irpass_module_function_count(module); i++) {
    const irpass_function *old = irpass_module_function(module, i);
    const irpass_global *global = irpass_function_global(old);
    copier c = {old, b, calloc(irpass_function_expr_count(old), sizeof(irpass_expr))};
    const char *names[8];
    irpass_signature signature = signature_of(global->type, global->attrs, global->attr_count, names);
    irpass_build_define(b, global->name, copy_function(&c, global->body), &signature);
    free(c.map);
  }
  irpass_module_free(module);
  OK(irpass_builder_finish(b, &copy));
  irpass_builder_free(b);
  SAME_MODULE(copy, text);
  irpass_module_free(copy);
}

int main(void) {
  a_function_is_a_graph();
  types_come_apart();
  the_prelude_and_more_can_be_copied();
  return 0;
}
