// A plugin with one operator and one pass, which reaches irpass through the table alone.
#include "irpass.h"

static const irpass_api *api;

static irpass_error *expand_cube(void *user, const irpass_expansion *use, irpass_expr *result) {
  (void)user;
  irpass_expr factors[] = {use->operands[0], use->operands[0]};
  factors[0] = api->build_op(use->builder, "multiply", factors, 2, NULL, 0);
  *result = api->build_op(use->builder, "multiply", factors, 2, NULL, 0);
  return NULL;
}

static irpass_error *cube_parameter(void *user, const irpass_visit *visit, irpass_expr *replacement) {
  (void)user;
  const irpass_node *node;
  irpass_error *error = api->expr_node(visit->function, visit->expr, &node);
  if (!error && node->kind == IRPASS_NODE_PARAM) {
    irpass_expr parameter = api->build_param(visit->builder, node->name, node->type);
    *replacement = api->build_op(visit->builder, "plugin.cube", &parameter, 1, NULL, 0);
  }
  return error;
}

static irpass_error *cube_inputs(void *user, const irpass_pass_call *call, irpass_module **result) {
  return api->module_mutate(call->module, "main", cube_parameter, user, result);
}

irpass_error *irpass_plugin_init(const irpass_api *table) {
  api = table;
  if (api->api_version < IRPASS_API_VERSION) return api->error_new(IRPASS_ERROR_UNSUPPORTED, "irpass is too old");
  irpass_op_def op = {.size = sizeof op, .name = "plugin.cube", .operand_count = 1, .expand = expand_cube};
  irpass_pass_def pass = {.size = sizeof pass, .name = "cube-inputs", .changes_results = true, .run = cube_inputs};
  irpass_error *error = api->register_op(&op);
  return error ? error : api->register_pass(&pass);
}
