//! What every attribute needs of the function under it.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    Attribute, Error, Expr, ExprLit, ItemFn, Lit, LitStr, Meta, Result, ext::IdentExt as _,
    meta::ParseNestedMeta,
};

/// Parses a function that the host can call.
pub fn parse(item: TokenStream) -> Result<ItemFn> {
    let function: ItemFn = syn::parse2(item)?;
    if let Some(keyword) = &function.sig.asyncness {
        return Err(Error::new_spanned(
            keyword,
            "a plugin's calls are synchronous: remove `async`",
        ));
    }
    if !function.sig.generics.params.is_empty() {
        return Err(Error::new_spanned(
            &function.sig.generics,
            "the host cannot call a generic function",
        ));
    }
    if let Some(receiver) = function.sig.receiver() {
        return Err(Error::new_spanned(
            receiver,
            "use a free function, and keep state in `store`",
        ));
    }
    Ok(function)
}

/// The options that every attribute has.
pub struct Identity {
    pub name: LitStr,
    pub feature: Option<LitStr>,
}

impl Identity {
    pub fn of(function: &ItemFn) -> Self {
        let ident = &function.sig.ident;
        Self {
            name: LitStr::new(&ident.unraw().to_string(), ident.span()),
            feature: None,
        }
    }

    /// Takes `option`, or fails naming `known`, which is all that the attribute has.
    pub fn parse_option(&mut self, option: &ParseNestedMeta, known: &str) -> Result<()> {
        if option.path.is_ident("name") {
            self.name = option.value()?.parse()?;
        } else if option.path.is_ident("feature") {
            self.feature = Some(option.value()?.parse()?);
        } else {
            return Err(option.error(format!("unknown option; the options are {known}")));
        }
        Ok(())
    }
}

/// Registers `entry`, which may use `items`.
pub fn register(items: TokenStream, entry: TokenStream) -> TokenStream {
    quote! {
        const _: () = {
            #items
            ::vivarium_sdk::__private::inventory::submit! { #entry }
        };
    }
}

pub fn optional(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

/// The doc comment among `attributes`, without the space that follows each `///`.
pub fn documentation(attributes: &[Attribute]) -> Option<String> {
    let mut text = String::new();
    for attribute in attributes
        .iter()
        .filter(|attribute| attribute.path().is_ident("doc"))
    {
        if let Meta::NameValue(pair) = &attribute.meta
            && let Expr::Lit(ExprLit {
                lit: Lit::Str(line),
                ..
            }) = &pair.value
        {
            let line = line.value();
            text.push_str(line.strip_prefix(' ').unwrap_or(&line).trim_end());
            text.push('\n');
        }
    }
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
