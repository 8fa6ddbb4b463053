// Training in place, against the optimisers written out in C.
#include "check.h"

// The gradient of the loss is 2 x (w x - 1), and the second result must add nothing to it.
static const char *const MODEL =
    "def @main(%x: Tensor[(2), float32], %w: Tensor[(2), float32]) {"
    "  let %error = %w * %x - 1f;"
    "  (sum(%error * %error), %error)"
    "}";
static const float X[] = {2, -1};

static irpass_error *new_trainer(const char *text, const char *name, const irpass_tensor *weight,
                                 irpass_trainer_options options, bool reference, irpass_trainer **trainer) {
  irpass_module *module = parse(text);
  irpass_tensor_map *weights;
  OK(irpass_tensor_map_new(&weights));
  OK(irpass_tensor_map_set(weights, name, weight));
  options.size = sizeof options;
  irpass_compile_options compile = {.size = sizeof compile, .reference = reference};
  irpass_error *error = irpass_trainer_new(module, weights, &options, &compile, trainer);
  irpass_tensor_map_free(weights);
  irpass_module_free(module);
  return error;
}

typedef struct {
  double weight, first, second;
} Expected;

static void update(Expected *at, double gradient, double rate, int step, const irpass_trainer_options *options) {
  if (options->optimizer == IRPASS_OPTIMIZER_SGD) {
    at->first = options->momentum * at->first + gradient + options->weight_decay * at->weight;
    at->weight -= rate * at->first;
    return;
  }
  double beta1 = options->beta1 ? *options->beta1 : 0.9;
  at->first = beta1 * at->first + (1 - beta1) * gradient;
  at->second = 0.999 * at->second + 0.001 * gradient * gradient;
  double direction = at->first / (1 - pow(beta1, step)) / (sqrt(at->second / (1 - pow(0.999, step))) + 1e-8);
  at->weight -= rate * (direction + options->weight_decay * at->weight);
}

// Halfway, a new trainer goes on from the state of the old one.
static void follows_the_formula(irpass_trainer_options options, bool reference) {
  irpass_tensor *x = FLOATS(X[0], X[1]), *w = FLOATS(3, 4), *error = FLOATS(0, 0);
  Expected expected[] = {{3, 0, 0}, {4, 0, 0}};
  irpass_trainer *trainer, *next;
  OK(new_trainer(MODEL, "w", w, options, reference, &trainer));
  CHECK(irpass_trainer_input_count(trainer) == 1 && !irpass_trainer_input(trainer, 1));
  SAME_TEXT(irpass_trainer_input(trainer, 0)->name, "x");
  CHECK(irpass_trainer_output_count(trainer) == 1 && !irpass_trainer_output(trainer, 1));
  CHECK(irpass_type_dim(irpass_trainer_output(trainer, 0)->type, 0) == 2);
  for (int step = 1; step <= 6; step++) {
    float rate = 0.1f / (float)step, errors[2];
    double loss;
    OK(irpass_trainer_step(trainer, TENSORS(x), rate, OUTPUTS(error), &loss, NULL));
    for (int i = 0; i < 2; i++) {
      errors[i] = (float)(expected[i].weight * X[i] - 1);
      update(&expected[i], 2 * X[i] * errors[i], rate, step, &options);
    }
    CHECK(fabs(loss - errors[0] * errors[0] - errors[1] * errors[1]) < 1e-3);
    CHECK(HOLDS(error, errors[0], errors[1]) && HOLDS(w, (float)expected[0].weight, (float)expected[1].weight));
    if (step == 3) {
      options.state = irpass_trainer_state(trainer);
      OK(new_trainer(MODEL, "w", w, options, reference, &next));
      irpass_trainer_free(trainer);
      trainer = next;
    }
  }
  irpass_trainer_free(trainer);
  irpass_tensor_free(x);
  irpass_tensor_free(w);
  irpass_tensor_free(error);
}

static void refuses_mistakes(void) {
  irpass_tensor *x = FLOATS(X[0], X[1]), *w = FLOATS(3, 4), *error = FLOATS(0, 0), *three = FLOATS(1, 2, 3);
  irpass_trainer *trainer;
  irpass_trainer_options sgd = {0};
  FAILS(new_trainer(MODEL, "weight", w, sgd, false, &trainer), ARGUMENT, "no input `weight`");
  FAILS(new_trainer(MODEL, "w", three, sgd, false, &trainer), ARGUMENT, "must be Tensor[(2), float32]");
  FAILS(new_trainer("def @main(%w: Tensor[(2), float32]) { %w }", "w", w, sgd, false, &trainer), ARGUMENT, "scalar loss");
  FAILS(new_trainer("def @main(%t: (Tensor[(2), float32], float32)) { %t.1 }", "t.0", w, sgd, false, &trainer), ARGUMENT, "`t.1`");
  FAILS(new_trainer(MODEL, "w", w, (irpass_trainer_options){.momentum = 1}, false, &trainer), ARGUMENT, "momentum");
  FAILS(new_trainer(MODEL, "w", w, (irpass_trainer_options){.optimizer = 9}, false, &trainer), ARGUMENT, "optimizer");
  FAILS(new_trainer(MODEL, "w", w, (irpass_trainer_options){.max_bytes = 1}, false, &trainer), LIMIT, "the lowest is");

  OK(new_trainer(MODEL, "w", w, sgd, false, &trainer));
  FAILS(irpass_trainer_step(trainer, NULL, 0, 0.1f, OUTPUTS(error), NULL, NULL), ARGUMENT, "takes 1 input");
  FAILS(irpass_trainer_step(trainer, TENSORS(three), 0.1f, OUTPUTS(error), NULL, NULL), ARGUMENT, "`x` must be");
  FAILS(irpass_trainer_step(trainer, TENSORS(x), 0.1f, OUTPUTS(three), NULL, NULL), ARGUMENT, "must be");
  FAILS(irpass_trainer_step(trainer, TENSORS(x), NAN, OUTPUTS(error), NULL, NULL), ARGUMENT, "learning rate");
  CHECK(HOLDS(w, 3, 4));
  OK(irpass_trainer_step(trainer, TENSORS(x), 0.1f, OUTPUTS(error), NULL, NULL));
  CHECK(HOLDS(w, 1, 3));
  irpass_trainer_free(trainer);
  irpass_tensor_free(x);
  irpass_tensor_free(w);
  irpass_tensor_free(error);
  irpass_tensor_free(three);
}

int main(void) {
  for (int reference = 0; reference < 2; reference++) {
    follows_the_formula((irpass_trainer_options){0}, reference);
    follows_the_formula((irpass_trainer_options){.momentum = 0.8, .weight_decay = 0.1}, reference);
    follows_the_formula((irpass_trainer_options){.optimizer = IRPASS_OPTIMIZER_ADAM}, reference);
    follows_the_formula((irpass_trainer_options){.optimizer = IRPASS_OPTIMIZER_ADAM, .beta1 = &(double){0}}, reference);
    follows_the_formula((irpass_trainer_options){.optimizer = IRPASS_OPTIMIZER_ADAM, .weight_decay = 0.1}, reference);
  }
  refuses_mistakes();
  return 0;
}
