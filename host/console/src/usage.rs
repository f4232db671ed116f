//! What a deployment, a tenant or the whole installation has used.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use utoipa_axum::routes;
use vivarium_control::{QuotaView, Right, Step, UsageQuery, UsageRow};
use vivarium_gateway::Routes;

use crate::{
    answer::Answer,
    chart::{Chart, duration, number, size},
    layout::heading,
    visitor::Visitor,
    widgets::{card, empty, table},
};

struct Period {
    name: &'static str,
    step: Step,
    seconds: i64,
    steps: i64,
    label: &'static str,
}

const PERIODS: [Period; 2] = [
    Period {
        name: "24 hours",
        step: Step::Hour,
        seconds: 3600,
        steps: 24,
        label: "%a %H:00 UTC",
    },
    Period {
        name: "30 days",
        step: Step::Day,
        seconds: 86_400,
        steps: 30,
        label: "%b %-d",
    },
];

/// The rows of each step of a period, under its label.
struct Series(Vec<(String, Vec<UsageRow>)>);

impl Series {
    async fn read(visitor: &Visitor, period: &Period) -> Answer<Self> {
        let first = Timestamp::now().as_second() / period.seconds - period.steps + 1;
        let start = |step: i64| {
            Timestamp::UNIX_EPOCH + SignedDuration::from_secs((first + step) * period.seconds)
        };
        let query = UsageQuery {
            tenant: visitor.scope().map(String::from),
            deployment: visitor.deployment().map(String::from),
            since: Some(start(0).to_string()),
            step: Some(period.step),
            ..UsageQuery::default()
        };
        let mut steps: Vec<_> = (0..period.steps)
            .map(|step| (start(step).strftime(period.label).to_string(), Vec::new()))
            .collect();
        for row in visitor.control.usage.report(&visitor.who, &query).await? {
            let step = row
                .start
                .parse::<Timestamp>()
                .unwrap_or_default()
                .as_second()
                / period.seconds
                - first;
            if let Some((_, rows)) = usize::try_from(step)
                .ok()
                .and_then(|step| steps.get_mut(step))
            {
                rows.push(row);
            }
        }
        Ok(Self(steps))
    }

    fn charts(&self) -> Markup {
        let chart = |title, value: fn(&UsageRow) -> u64, show, is_trouble| {
            let bars = self
                .0
                .iter()
                .map(|(label, rows)| (&**label, rows.iter().map(value).sum()))
                .collect();
            Chart {
                title,
                bars,
                show,
                is_trouble,
            }
        };
        html! {
            div.charts {
                (chart("Calls", |row| row.calls, number, false))
                (chart("Errors", |row| row.errors, number, true))
                (chart("CPU time", |row| row.cpu_micros, duration, false))
                (chart("Events", |row| row.events, number, false))
            }
        }
    }

    fn totals(&self, with_tenant: bool) -> Markup {
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for row in self.0.iter().flat_map(|(_, rows)| rows) {
            places
                .entry((&row.tenant, &row.deployment))
                .or_default()
                .push(row);
        }
        let row = |((tenant, deployment), rows): ((&String, &String), Vec<&UsageRow>)| {
            let sum = |value: fn(&UsageRow) -> u64| rows.iter().copied().map(value).sum::<u64>();
            [
                html! {
                    @if with_tenant { (tenant) " / " }
                    @if deployment.is_empty() { span.quiet { "The tenant itself" } } @else { strong { (deployment) } }
                },
                html! { (number(sum(|row| row.calls))) },
                html! { (number(sum(|row| row.errors))) },
                html! { (number(sum(|row| row.refused))) },
                html! { (duration(sum(|row| row.cpu_micros))) },
                html! { (number(sum(|row| row.events))) },
                html! { (size(rows.iter().map(|row| row.stored_bytes).max().unwrap_or_default())) },
            ]
        };
        let columns = [
            "Deployment",
            "Calls",
            "Errors",
            "Refused",
            "CPU time",
            "Events",
            "Most stored",
        ];
        table(
            columns,
            places.into_iter().map(row),
            empty(
                "Nothing was used",
                "No deployment was called in this period.",
            ),
        )
    }
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(usage))
}

/// The last day's charts.
pub async fn glance(visitor: &Visitor) -> Answer {
    Ok(Series::read(visitor, &PERIODS[0]).await?.charts())
}

#[utoipa::path(get, path = "/console/usage")]
async fn usage(visitor: Visitor) -> Answer {
    visitor.require(Right::View)?;
    let period = PERIODS
        .iter()
        .find(|period| period.name == visitor.query.get("period"))
        .unwrap_or(&PERIODS[0]);
    let series = Series::read(&visitor, period).await?;
    let quotas = match visitor.scope().filter(|_| visitor.deployment().is_none()) {
        Some(tenant) => visitor.control.quotas.list(&visitor.who, tenant).await?,
        None => Vec::new(),
    };
    let periods = html! {
        nav.segments aria-label="Period" {
            @for Period { name, .. } in &PERIODS {
                a href=(visitor.in_scope("usage", &[("period", name)])) aria-current=[(*name == period.name).then_some("true")] { (name) }
            }
        }
    };
    let body = html! {
        (heading("Usage", "What the deployments have done, and what it cost.", periods))
        (series.charts())
        div.card { (series.totals(visitor.scope().is_none())) }
        @if !quotas.is_empty() {
            (card("Quotas", "What the tenant holds now.", html! { div.meters.body { @for quota in &quotas { (meter(quota)) } } }))
        }
    };
    Ok(visitor.page("Usage", "Usage", body))
}

fn meter(quota: &QuotaView) -> Markup {
    html! {
        label {
            span { (quota.name) } span.quiet { (quota.shown) }
            meter max=(quota.most) high=(quota.most as f64 * 0.9) optimum="0" value=(quota.used) {}
        }
    }
}
