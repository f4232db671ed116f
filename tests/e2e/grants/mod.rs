//! Grants hold alike whatever answers a request. Each function in [`cases`] runs against a native
//! plugin, a relayed server, a wrapped Node server, and a tenant's endpoint over each of those.

mod cases;
mod endpoint;

macro_rules! run_on {
    ($guest:ident, $route:ident: $($case:ident),* $(,)?) => {$(
        #[tokio::test]
        async fn $case() {
            use super::endpoint::{Endpoint, Guest, Route};
            super::cases::$case(&Endpoint::start(Guest::$guest, Route::$route).await).await;
        }
    )*};
}

macro_rules! suite {
    ($name:ident, $guest:ident, $route:ident) => {
        mod $name {
            run_on!($guest, $route:
                tools_exist_only_while_they_are_granted,
                a_narrowed_grant_ends_a_running_call,
                an_event_needs_its_capability_and_its_feature_set,
                a_notification_can_disable_but_not_grant,
                a_malformed_grant_takes_everything,
                a_plain_client_has_tools_and_can_send_no_grant,
                a_hook_sees_and_injects_only_what_is_granted,
            );
        }
    };
}

suite!(native, Native, Direct);
suite!(relayed, Relayed, Direct);
suite!(wrap, Wrapped, Direct);
suite!(tenant_with_native, Native, Tenant);
suite!(tenant_with_relayed, Relayed, Tenant);
suite!(tenant_with_wrap, Wrapped, Tenant);
