//! `#[prompt]` and `#[resource]`, whose arguments arrive as text.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{
    Error, FnArg, ItemFn, LitStr, Pat, Result, Type, ext::IdentExt as _, parse::Parser as _,
};

use crate::function::{self, Identity, documentation, optional};

struct Parameter {
    name: String,
    description: Option<String>,
    is_required: bool,
}

pub fn prompt(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function = function::parse(item)?;
    let (identity, [title]) = parse_options(
        &function,
        options,
        ["title"],
        "`name`, `feature` and `title`",
    )?;
    let parameters = take_parameters(&mut function)?;
    let arguments = parameters.iter().map(
        |Parameter {
             name,
             description,
             is_required,
         }| {
            let description = optional(description.as_ref());
            quote!((#name, #description, #is_required))
        },
    );
    let shared = shared_fields(&function, identity, title, &parameters);
    let entry =
        quote!(::vivarium_sdk::__private::Prompt { arguments: &[#(#arguments),*], #shared });
    let registration = function::register(TokenStream::new(), entry);
    Ok(quote!(#function #registration))
}

pub fn resource(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function = function::parse(item)?;
    let known = "`uri`, `name`, `feature`, `title` and `mime_type`";
    let (identity, [uri, title, mime_type]) =
        parse_options(&function, options, ["uri", "title", "mime_type"], known)?;
    let uri = uri
        .ok_or_else(|| Error::new_spanned(&function.sig.ident, "a resource needs `uri = \"…\"`"))?;
    let parameters = take_parameters(&mut function)?;
    let template = uri.value();
    let variables: Vec<_> = template
        .split('{')
        .skip(1)
        .flat_map(|rest| rest.split('}').next())
        .flat_map(|names| names.split(['+', '?', ',']))
        .collect();
    if let Some(stray) = parameters
        .iter()
        .find(|parameter| !variables.contains(&&*parameter.name))
    {
        return Err(Error::new(
            uri.span(),
            format!(
                "this has no variable `{{{}}}` for the parameter of that name",
                stray.name
            ),
        ));
    }
    let (shared, mime_type) = (
        shared_fields(&function, identity, title, &parameters),
        optional(mime_type),
    );
    let entry =
        quote!(::vivarium_sdk::__private::Resource { uri: #uri, mime_type: #mime_type, #shared });
    let registration = function::register(TokenStream::new(), entry);
    Ok(quote!(#function #registration))
}

fn parse_options<const N: usize>(
    function: &ItemFn,
    options: TokenStream,
    names: [&str; N],
    known: &str,
) -> Result<(Identity, [Option<LitStr>; N])> {
    let (mut identity, mut values) = (Identity::of(function), [const { None }; N]);
    let parser = syn::meta::parser(|option| {
        match names.iter().position(|name| option.path.is_ident(name)) {
            Some(index) => option
                .value()?
                .parse()
                .map(|value| values[index] = Some(value)),
            None => identity.parse_option(&option, known),
        }
    });
    parser.parse2(options)?;
    Ok((identity, values))
}

/// Also removes their doc comments, which rustc would refuse.
fn take_parameters(function: &mut ItemFn) -> Result<Vec<Parameter>> {
    let typed = function.sig.inputs.iter_mut().filter_map(|input| {
        if let FnArg::Typed(typed) = input {
            Some(typed)
        } else {
            None
        }
    });
    let take = |typed: &mut syn::PatType| {
        let Pat::Ident(pattern) = &*typed.pat else {
            return Err(Error::new_spanned(
                &typed.pat,
                "use a plain name: it becomes the argument's name",
            ));
        };
        let is_option = matches!(&*typed.ty, Type::Path(ty) if ty.path.segments.last().is_some_and(|last| last.ident == "Option"));
        let parameter = Parameter {
            name: pattern.ident.unraw().to_string(),
            description: documentation(&typed.attrs),
            is_required: !is_option,
        };
        typed
            .attrs
            .retain(|attribute| !attribute.path().is_ident("doc"));
        Ok(parameter)
    };
    typed.map(take).collect()
}

fn shared_fields(
    function: &ItemFn,
    Identity { name, feature }: Identity,
    title: Option<LitStr>,
    parameters: &[Parameter],
) -> TokenStream {
    let (description, feature, title) = (
        optional(documentation(&function.attrs)),
        optional(feature),
        optional(title),
    );
    let ident = &function.sig.ident;
    let values = parameters.iter().map(
        |Parameter {
             name, is_required, ..
         }| {
            if *is_required {
                quote!(__arguments.required(#name)?)
            } else {
                quote!(__arguments.optional(#name)?)
            }
        },
    );
    quote! {
        name: #name,
        description: #description,
        feature: #feature,
        title: #title,
        run: |__arguments| ::vivarium_sdk::__private::Outcome::into_result(#ident(#(#values),*)),
    }
}
