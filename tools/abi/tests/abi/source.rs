//! The declarations of `src/capi` as cbindgen can read them: the checked pointer types become the raw ones that they wrap.

use std::fs;
use std::path::Path;

use quote::{ToTokens, format_ident};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprLit, GenericArgument, Ident, Item, Lit, Meta, PathArguments, Type, Visibility, parse_quote};

#[derive(Clone)]
pub struct Function {
    pub module: String,
    /// The first line of its module's doc.
    pub section: String,
    pub name: String,
}

#[derive(Default)]
pub struct Source {
    pub text: String,
    pub functions: Vec<Function>,
}

fn parse(path: &Path) -> syn::File {
    syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

impl Source {
    pub fn read(folder: &Path) -> Self {
        let mut source = Self::default();
        for item in parse(&folder.join("mod.rs")).items {
            if let Item::Mod(module) = item
                && matches!(module.vis, Visibility::Public(_))
                && module.ident != "boundary"
            {
                source.add(&module.ident.to_string(), parse(&folder.join(format!("{}.rs", module.ident))));
            }
        }
        source
    }

    fn add(&mut self, module: &str, file: syn::File) {
        let section = match file.attrs.first().map(|attr| &attr.meta) {
            Some(Meta::NameValue(syn::MetaNameValue {
                value: Expr::Lit(ExprLit { lit: Lit::Str(doc), .. }), ..
            })) => doc.value(),
            _ => panic!("src/capi/{module}.rs must begin with the title of its section"),
        };
        let is_ours = |name: &Ident| name.to_string().to_lowercase().starts_with("irpass_") && name != "irpass_api";
        for mut item in file.items {
            match &mut item {
                Item::Fn(function) if is_ours(&function.sig.ident) => {
                    function.block.stmts.clear();
                    let (section, name) = (section.trim().to_owned(), function.sig.ident.to_string());
                    self.functions.push(Function { module: module.into(), section, name });
                }
                Item::Struct(syn::ItemStruct { ident, .. })
                | Item::Type(syn::ItemType { ident, .. })
                | Item::Const(syn::ItemConst { ident, .. })
                    if is_ours(ident) => {}
                _ => continue,
            }
            Lowering.visit_item_mut(&mut item);
            self.text += &format!("{}\n", item.to_token_stream());
        }
    }
}

struct Lowering;

impl VisitMut for Lowering {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        visit_mut::visit_type_mut(self, ty);
        let Type::Path(path) = ty else { return };
        let last = path.path.segments.last().unwrap();
        let inner = match &last.arguments {
            PathArguments::AngleBracketed(list) => list.args.iter().find(|arg| matches!(arg, GenericArgument::Type(_))),
            _ => None,
        };
        *ty = match last.ident.to_string().as_str() {
            "Status" => parse_quote!(*mut irpass_error),
            "Text" => parse_quote!(*const c_char),
            "OwnedText" => parse_quote!(*mut c_char),
            "Bytes" => parse_quote!(*const c_void),
            "Array" | "Options" | "Ref" => parse_quote!(*const #inner),
            "Mut" | "Out" | "Own" | "Owned" | "Written" => parse_quote!(*mut #inner),
            "Lent" => parse_quote!(#inner),
            _ => return,
        };
    }

    /// `type` is a keyword in Rust alone.
    fn visit_ident_mut(&mut self, ident: &mut Ident) {
        if ident == "ty" {
            *ident = format_ident!("r#type");
        }
    }
}
