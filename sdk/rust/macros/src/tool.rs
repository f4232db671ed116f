use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{
    Error, Expr, ExprLit, FnArg, Ident, Lit, LitBool, LitStr, Meta, Pat, PatType, Result,
    ReturnType, Token, Type, ext::IdentExt as _, meta::ParseNestedMeta, parse::Parser as _,
    spanned::Spanned as _,
};

use crate::function::{self, Identity, documentation, optional};

/// Each option that stands for one of MCP's `ToolAnnotations`.
const HINTS: [(&str, &str); 4] = [
    ("read_only", "readOnlyHint"),
    ("destructive", "destructiveHint"),
    ("idempotent", "idempotentHint"),
    ("open_world", "openWorldHint"),
];

struct Options {
    identity: Identity,
    title: Option<LitStr>,
    classes: Vec<LitStr>,
    hints: Vec<TokenStream>,
    input_schema: Option<Expr>,
}

impl Options {
    fn parse_option(&mut self, option: &ParseNestedMeta) -> Result<()> {
        if let Some((_, hint)) = HINTS.iter().find(|(name, _)| option.path.is_ident(name)) {
            let value = !option.input.peek(Token![=]) || option.value()?.parse::<LitBool>()?.value;
            self.hints.push(quote!((#hint, #value)));
        } else if option.path.is_ident("title") {
            self.title = Some(option.value()?.parse()?);
        } else if option.path.is_ident("class") {
            self.classes.push(option.value()?.parse()?);
        } else if option.path.is_ident("input_schema") {
            self.input_schema = Some(option.value()?.parse()?);
        } else {
            let known = "`name`, `feature`, `title`, `class`, `input_schema`, \
                         `read_only`, `destructive`, `idempotent` and `open_world`";
            self.identity.parse_option(option, known)?;
        }
        Ok(())
    }
}

/// A parameter, as a field of the struct that the arguments are parsed into.
struct Field {
    ident: Ident,
    declaration: TokenStream,
    /// The function that serde calls for the default, if there is one.
    default: TokenStream,
}

impl Field {
    /// Moves the attributes that belong to a field off the parameter, where rustc would refuse them.
    fn take(parameter: &mut PatType, has_own_schema: bool) -> Result<Self> {
        let Pat::Ident(pattern) = &*parameter.pat else {
            return Err(Error::new_spanned(
                &parameter.pat,
                "use a plain name: it becomes the argument's name",
            ));
        };
        let (ident, ty) = (pattern.ident.clone(), &parameter.ty);
        if matches!(**ty, Type::Reference(_)) {
            return Err(Error::new_spanned(
                ty,
                "a tool owns its arguments: use `String` for `&str`, `Vec` for a slice",
            ));
        }
        let mut attributes = Vec::new();
        let mut default = TokenStream::new();
        for attribute in std::mem::take(&mut parameter.attrs) {
            if attribute.path().is_ident("default") {
                let value = default_value(&attribute.meta)?;
                let function = format_ident!("__default_{}", ident.unraw());
                let path = function.to_string();
                default = quote!(fn #function() -> #ty { #value });
                attributes.push(quote!(#[serde(default = #path)]));
            } else if has_own_schema
                && ["header", "schemars"]
                    .iter()
                    .any(|name| attribute.path().is_ident(name))
            {
                return Err(Error::new_spanned(
                    attribute,
                    "`input_schema` is the whole schema: say this there",
                ));
            } else if attribute.path().is_ident("header") {
                let name = header_name(&attribute.meta)?;
                attributes.push(quote!(#[schemars(extend("x-mcp-header" = #name))]));
            } else if ["doc", "serde", "schemars"]
                .iter()
                .any(|name| attribute.path().is_ident(name))
            {
                attributes.push(quote!(#attribute));
            } else {
                parameter.attrs.push(attribute);
            }
        }
        Ok(Self {
            declaration: quote!(#(#attributes)* #ident: #ty),
            ident,
            default,
        })
    }
}

fn default_value(meta: &Meta) -> Result<TokenStream> {
    let value: Expr = match meta {
        Meta::Path(_) => return Ok(quote!(::core::default::Default::default())),
        Meta::List(list) => list.parse_args()?,
        Meta::NameValue(pair) => pair.value.clone(),
    };
    Ok(match value {
        Expr::Lit(ExprLit {
            lit: Lit::Str(text),
            ..
        }) => quote!(::core::convert::From::from(#text)),
        other => quote!(#other),
    })
}

/// A token of RFC 9110 §5.6.2. Clients drop a tool that has any other.
fn header_name(meta: &Meta) -> Result<LitStr> {
    let name: LitStr = meta.require_list()?.parse_args()?;
    let text = name.value();
    if text.is_empty()
        || !text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
    {
        return Err(Error::new(
            name.span(),
            "this cannot be in a header's name: use letters, digits and `-`",
        ));
    }
    Ok(name)
}

pub fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function = function::parse(item)?;
    let mut options = Options {
        identity: Identity::of(&function),
        title: None,
        classes: vec![],
        hints: vec![],
        input_schema: None,
    };
    syn::meta::parser(|option| options.parse_option(&option)).parse2(arguments)?;
    let Options {
        identity: Identity { name, feature },
        title,
        classes,
        hints,
        input_schema,
    } = options;
    check_name(&name)?;

    let mut fields = Vec::new();
    for input in &mut function.sig.inputs {
        if let FnArg::Typed(parameter) = input {
            fields.push(Field::take(parameter, input_schema.is_some())?);
        }
    }
    let idents = fields.iter().map(|field| &field.ident);
    let declarations = fields.iter().map(|field| &field.declaration);
    let defaults = fields.iter().map(|field| &field.default);
    let output = match &function.sig.output {
        ReturnType::Default => quote!(<() as ::vivarium_sdk::tools::Output>),
        ReturnType::Type(_, ty) => {
            quote_spanned!(ty.span()=> <#ty as ::vivarium_sdk::tools::Output>)
        }
    };
    let (description, feature, title) = (
        optional(documentation(&function.attrs)),
        optional(feature),
        optional(title),
    );
    let ident = &function.sig.ident;
    let (derived, input_schema) = match input_schema {
        // The host holds arguments to the schema, which may allow more than the function takes.
        Some(schema) => (
            quote!(),
            quote!(|| ::vivarium_sdk::serde_json::Value::from(#schema).to_string()),
        ),
        None => (
            quote! {
                #[derive(::vivarium_sdk::schemars::JsonSchema)]
                #[schemars(crate = "::vivarium_sdk::schemars")]
                #[serde(deny_unknown_fields)]
            },
            quote!(::vivarium_sdk::__private::input_schema::<__Arguments>),
        ),
    };
    let items = quote! {
        #[derive(::vivarium_sdk::serde::Deserialize)]
        #derived
        #[serde(crate = "::vivarium_sdk::serde", expecting = "an object of arguments")]
        struct __Arguments { #(#declarations),* }
        #(#defaults)*
    };
    let entry = quote! {
        ::vivarium_sdk::__private::Tool {
            name: #name,
            description: #description,
            feature: #feature,
            title: #title,
            classes: &[#(#classes),*],
            hints: &[#(#hints),*],
            input_schema: #input_schema,
            output_schema: #output::schema,
            run: |__json| {
                let __arguments: __Arguments = ::vivarium_sdk::__private::parse_arguments(__json)?;
                #output::into_reply(#ident(#(__arguments.#idents),*))
            },
        }
    };
    let registration = function::register(items, entry);
    Ok(quote!(#function #registration))
}

fn check_name(name: &LitStr) -> Result<()> {
    let text = name.value();
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (1..=64).contains(&text.len()) && text.bytes().all(allowed) {
        return Ok(());
    }
    Err(Error::new(
        name.span(),
        "a tool's name is 1 to 64 characters of A-Z a-z 0-9 _ - . (set it with `name = \"…\"`)",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_explained_at_compile_time() {
        for (options, item, expected) in [
            ("", "async fn a() {}", "remove `async`"),
            ("", "fn a<T>(x: T) {}", "generic"),
            ("", "fn a(&self) {}", "free function"),
            ("", "fn a(x: &str) {}", "use `String`"),
            ("", "fn a((x, y): (u8, u8)) {}", "plain name"),
            (
                "featur = \"x\"",
                "fn a() {}",
                "the options are `name`, `feature`",
            ),
            ("name = \"a b\"", "fn a() {}", "1 to 64 characters"),
            ("", "fn a(#[header(\"a b\")] x: String) {}", "header's name"),
            (
                "input_schema = s()",
                "fn a(#[header(\"X\")] x: String) {}",
                "the whole schema",
            ),
        ] {
            let error = expand(options.parse().unwrap(), item.parse().unwrap())
                .unwrap_err()
                .to_string();
            assert!(error.contains(expected), "{item}: {error}");
        }
    }
}
