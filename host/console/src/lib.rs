//! The web console, at `/console`. Internal to Vivarium, with no stable API.
//!
//! Pages are rendered here, and `assets/console.js` sends their forms and keeps them live. Every
//! handler takes a `Visitor`, or an `ConsoleRequest` if it needs no sign-in, and acts through
//! [`Control`](vivarium_control::Control), which checks the rights. Text that is not ours goes into
//! a page through `widgets::shown`.

mod activity;
mod answer;
mod arguments;
mod assets;
mod audit;
mod ceiling;
mod chart;
mod consent;
mod delivery;
mod deploy;
mod deployment;
mod fields;
mod layout;
mod needs;
mod permissions;
mod policy_form;
mod proposal;
mod secrets;
mod sign_in;
mod tenants;
mod ticket;
mod tokens;
mod tool_session;
mod tools;
mod usage;
mod visitor;
mod webhooks;
mod widgets;

use vivarium_gateway::Routes;

const HOME: &str = "/console";

pub fn routes() -> Routes {
    Routes::new()
        .merge(assets::routes())
        .merge(sign_in::routes())
        .merge(tenants::routes())
        .merge(ceiling::routes())
        .merge(deploy::routes())
        .merge(deployment::routes())
        .merge(proposal::routes())
        .merge(permissions::routes())
        .merge(activity::routes())
        .merge(tools::routes())
        .merge(delivery::routes())
        .merge(secrets::routes())
        .merge(webhooks::routes())
        .merge(tokens::routes())
        .merge(usage::routes())
        .merge(audit::routes())
        .route_layer(axum::middleware::from_fn(answer::finish))
}
