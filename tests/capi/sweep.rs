//! Writes a C program that calls every function in `abi.txt` with one bad argument at a time: NULL, a string that is not
//! UTF-8, an expression of another function. A new function is swept without anybody's asking; `sweep.h` has the good
//! arguments.

/// Parameters that may be NULL wherever they stand.
const ALWAYS_OPTIONAL: &[&str] = &["options", "compile_options", "signature", "user"];

/// Other parameters that may be NULL.
const OPTIONAL: &[(&str, &str)] = &[
    ("build_call", "type"),
    ("build_construct", "type"),
    ("build_global", "type"),
    ("build_param", "name"),
    ("build_place", "file"),
    ("build_ref_new", "content"),
    ("builder_new", "base"),
    ("expr_match", "scope"),
    ("module_bind_params", "name"),
    ("module_extract", "name"),
    ("module_fix_shapes", "name"),
    ("module_mutate", "name"),
    ("module_with_metadata", "metadata"),
    ("pattern_const", "number"),
    ("pattern_named", "inner"),
    ("pattern_var", "name"),
    ("register_gradient", "rule"),
    ("register_loader", "load"),
    ("register_rules", "rules"),
    ("set_warning_handler", "handler"),
    ("set_warning_handler", "previous"),
    ("tensor_new", "data"),
    ("trainer_step", "loss"),
    ("type_new_tensor", "names"),
    ("type_parse", "scope"),
];

#[derive(Clone, Copy)]
struct Param<'a> {
    ty: &'a str,
    name: &'a str,
}

impl<'a> Param<'a> {
    fn parse(declaration: &'a str) -> Self {
        let (ty, name) = declaration.split_at(declaration.rfind([' ', '*']).unwrap() + 1);
        Self { ty: ty.trim(), name }
    }

    /// What is left of `const irpass_type *const *` is `type`.
    fn base(&self) -> &str {
        self.ty.trim_start_matches("const ").split([' ', '*']).next().unwrap().trim_start_matches("irpass_")
    }

    fn is_out(&self) -> bool {
        self.ty.ends_with("**") || (self.ty.ends_with('*') && matches!(self.name, "out" | "count" | "bound" | "loss"))
    }

    /// `callbacks` are the names of the function pointer types.
    fn good(&self, callbacks: &[&str]) -> String {
        match (self.base(), self.ty.matches('*').count()) {
            _ if self.is_out() => "scratch".into(),
            _ if ALWAYS_OPTIONAL.contains(&self.name) || self.name == "destroy" => "NULL".into(),
            _ if callbacks.contains(&self.ty) => format!("({})never_called", self.ty),
            ("dtype", 0) => "IRPASS_FLOAT32".into(),
            ("format" | "pattern_flags" | "rule_flags", 0) => "0".into(),
            ("expr", 0) => "good.expr".into(),
            (_, 0) => "1".into(),
            ("char", _) => format!("{}good.{}", if self.ty.ends_with("const *") { "&" } else { "" }, self.text()),
            ("tensor", 2) => format!("({})&good.tensor", self.ty),
            (
                "expr" | "attr" | "case" | "data_type" | "file" | "metadata" | "origin" | "param_shape" | "int64_t"
                | "double",
                _,
            )
            | (_, 2) => {
                format!("&good.{}", self.member())
            }
            _ => format!("good.{}", self.member()),
        }
    }

    fn text(&self) -> &str {
        match self.name {
            "op" => "name_of_op",
            "replacement" => "replacement",
            _ => "name",
        }
    }

    fn member(&self) -> &str {
        match self.base() {
            "case" => "left",
            "int64_t" => "one",
            "double" => "number",
            "void" => "data",
            base => base,
        }
    }

    /// Each bad argument, and the words that refuse it.
    fn bad(&self, function: &str, callbacks: &[&str]) -> Vec<(String, &'static str)> {
        let (stars, mut bad) = (self.ty.matches('*').count(), Vec::new());
        let optional = ALWAYS_OPTIONAL.contains(&self.name) || OPTIONAL.contains(&(function, self.name));
        if (stars > 0 || callbacks.contains(&self.ty)) && !optional && self.name != "destroy" {
            bad.push(("NULL".into(), "NULL"));
        }
        match (self.base(), stars) {
            _ if self.is_out() || self.name == "path" => {}
            ("char", 1) => bad.push(("not_utf8".into(), "UTF-8")),
            ("char", 2) => bad.push(("&not_utf8".into(), "UTF-8")),
            ("expr", 0) => bad.push(("foreign".into(), "another function")),
            ("expr", 1) => bad.push(("&foreign".into(), "another function")),
            (_, 2) => bad.push((format!("({})nulls", self.ty), "NULL")),
            _ => {}
        }
        bad
    }
}

pub fn program(abi: &str) -> String {
    let abi = abi.replace("struct ", "");
    let callbacks: Vec<_> = abi.lines().filter_map(|line| Some(line.split_once("(*")?.1.split_once(')')?.0)).collect();
    let mut calls = String::new();
    for line in abi.lines().filter_map(|line| line.strip_prefix("function ")) {
        let (head, params) = line.split_once(' ').unwrap().1.trim_end_matches(')').split_once('(').unwrap();
        let Param { ty: result, name: symbol } = Param::parse(head);
        let name = symbol.trim_start_matches("irpass_");
        let params: Vec<_> = params.split(", ").filter(|&param| param != "void").map(Param::parse).collect();

        let zeros: Vec<_> =
            params.iter().map(|param| if param.ty == "irpass_expr" { "nothing" } else { "0" }).collect();
        let gives_error = result == "irpass_error *";
        let call = format!("{symbol}({})", zeros.join(", "));
        // Saving no files is no fault.
        calls += &if gives_error && name != "save_files" {
            format!("  REFUSED({call}, \"\");\n")
        } else {
            format!("  {call};\n")
        };
        if name.ends_with("_free") || name.starts_with("error_") || name.starts_with("tensor_from_dlpack") {
            continue;
        }

        let builds = name.starts_with("build_");
        for (position, param) in params.iter().enumerate() {
            for (bad, words) in param.bad(name, &callbacks) {
                let mut args: Vec<_> = params.iter().map(|param| param.good(&callbacks)).collect();
                args[position] = bad;
                let call = format!("{symbol}({})", args.join(", "));
                calls += &format!("  prepare(\"{name}\");\n");
                calls += &match (gives_error, builds && position > 0) {
                    (true, _) => format!("  REFUSED({call}, \"{words}\");\n"),
                    (_, true) => format!("  KEPT({call}, \"{words}\");\n"),
                    _ if result == "void" => format!("  {call};\n"),
                    _ => format!("  CHECK(!{call}{});\n", if result == "irpass_expr" { ".owner" } else { "" }),
                };
            }
        }
    }
    format!("#include \"sweep.h\"\n\nint main(void) {{\n  set_up();\n{calls}  return failures != 0;\n}}\n")
}
