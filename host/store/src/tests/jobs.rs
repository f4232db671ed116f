use super::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn put(scope: &Scope, jobs: impl IntoIterator<Item = NewJob>) -> Result<()> {
    let mut transaction = scope.begin();
    jobs.into_iter()
        .try_for_each(|job| transaction.put_job(job))?;
    transaction.commit().await
}

async fn settle(scope: &Scope, job: &Job, next: Option<Due>) -> Result<()> {
    let mut transaction = scope.begin();
    transaction.settle_job(job, next);
    transaction.commit().await
}

async fn due(scope: &Scope) -> Vec<Job> {
    scope
        .jobs(JobKind::Timer, &[""], &[], 99)
        .await
        .unwrap()
        .due
}

fn names(jobs: &[Job]) -> Vec<&str> {
    jobs.iter().map(|job| &job.name[..]).collect()
}

#[tokio::test]
async fn due_jobs_come_in_order_from_the_listed_feature_sets() {
    let setup = Setup::new(ROOMY).await;
    let of = |set: &str, name, at| NewJob {
        feature_set: set.into(),
        ..timer(name, Due::At(at))
    };
    put(
        &setup.scope,
        [
            of("", "c", 3),
            of("on", "b", 2),
            of("off", "x", 0),
            of("", "a", 1),
        ],
    )
    .await
    .unwrap();
    put(&setup.scope, [timer("later", Due::In(HOUR))])
        .await
        .unwrap();
    let jobs = setup
        .scope
        .jobs(JobKind::Timer, &["", "on"], &[], 9)
        .await
        .unwrap();
    assert_eq!(names(&jobs.due), ["a", "b", "c"]);
    assert!(
        jobs.next
            .is_some_and(|next| next > HOUR / 2 && next <= HOUR)
    );
    let rest = setup
        .scope
        .jobs(JobKind::Timer, &["", "on"], &[jobs.due[0].id], 1)
        .await
        .unwrap();
    assert_eq!(names(&rest.due), ["b"]);

    let socket = |name, at| NewJob {
        kind: JobKind::Socket,
        ..timer(name, Due::At(at))
    };
    put(
        &setup.scope,
        [socket("open", 9), socket("send", 5), socket("close", 1)],
    )
    .await
    .unwrap();
    assert_eq!(
        names(
            &setup
                .scope
                .jobs(JobKind::Socket, &[""], &[], 2)
                .await
                .unwrap()
                .due
        ),
        ["open", "send"]
    );
}

#[tokio::test]
async fn a_firing_commits_once_even_if_the_next_has_the_same_time() {
    let setup = Setup::new(ROOMY).await;
    put(&setup.scope, [timer("t", Due::At(1))]).await.unwrap();
    let first = due(&setup.scope).await.remove(0);
    settle(&setup.scope, &first, Some(Due::At(1)))
        .await
        .unwrap();
    assert!(matches!(
        settle(&setup.scope, &first, None).await,
        Err(Error::Fenced)
    ));
    setup.scope.postpone(&first, HOUR).await.unwrap();

    let second = due(&setup.scope).await.remove(0);
    put(&setup.scope, [timer("t", Due::At(1))]).await.unwrap();
    assert!(matches!(
        settle(&setup.scope, &second, None).await,
        Err(Error::Fenced)
    ));
    assert!(
        !setup.scope.job_exists(second.id).await.unwrap()
            && due(&setup.scope).await[0].id > second.id
    );
}

#[tokio::test]
async fn a_handler_may_set_or_cancel_the_timer_that_it_settles() {
    let setup = Setup::new(Quotas { jobs: 1, ..ROOMY }).await;
    put(&setup.scope, [timer("t", Due::At(1))]).await.unwrap();
    assert_limit(
        put(&setup.scope, [timer("more", Due::At(1))]).await,
        "timers",
    );
    let mut transaction = setup.scope.begin();
    transaction.put_job(timer("t", Due::At(2))).unwrap();
    transaction.settle_job(&due(&setup.scope).await[0], None);
    transaction.commit().await.unwrap();
    let job = due(&setup.scope).await.remove(0);
    assert_eq!(job.due, 2);
    transaction.cancel_job(JobKind::Timer, "t").unwrap();
    transaction.settle_job(&job, Some(Due::At(3)));
    transaction.commit().await.unwrap();
    put(&setup.scope, [timer("more", Due::At(1))])
        .await
        .unwrap();
}

#[tokio::test]
async fn an_unchanged_job_keeps_its_id_and_time() {
    let setup = Setup::new(ROOMY).await;
    let repeating = |at, body: &[u8]| NewJob {
        keep_if_same: true,
        body: body.into(),
        ..timer("t", Due::At(at))
    };
    put(&setup.scope, [repeating(1, b"same")]).await.unwrap();
    let before = due(&setup.scope).await;
    put(&setup.scope, [repeating(2, b"same")]).await.unwrap();
    assert_eq!(due(&setup.scope).await, before);
    put(&setup.scope, [repeating(2, b"changed")]).await.unwrap();
    assert_eq!(due(&setup.scope).await[0].due, 2);
}

#[tokio::test]
async fn attempts_count_failures_since_the_last_success() {
    let setup = Setup::new(ROOMY).await;
    put(&setup.scope, [timer("t", Due::At(1))]).await.unwrap();
    setup
        .scope
        .postpone(&due(&setup.scope).await[0], HOUR)
        .await
        .unwrap();
    assert_eq!(due(&setup.scope).await, []);
    setup.clock.shift(7 * DAY);
    let job = due(&setup.scope).await.remove(0);
    settle(&setup.scope, &job, Some(Due::At(1))).await.unwrap();
    assert_eq!((job.attempts, due(&setup.scope).await[0].attempts), (1, 0));
}

#[tokio::test]
async fn a_clock_set_back_fires_delays_but_not_appointments() {
    let setup = Setup::new(ROOMY).await;
    put(
        &setup.scope,
        [
            timer("delay", Due::In(HOUR)),
            timer("appointment", Due::At(setup.scope.now())),
        ],
    )
    .await
    .unwrap();
    setup.clock.shift(-DAY);
    assert_eq!(names(&due(&setup.scope).await), ["delay"]);
}

#[tokio::test]
async fn job_bodies_count_against_the_store_quota() {
    let setup = Setup::new(Quotas {
        store_bytes: 1000,
        ..ROOMY
    })
    .await;
    put(
        &setup.scope,
        [NewJob {
            body: vec![0; 900],
            ..timer("é", Due::At(1))
        }],
    )
    .await
    .unwrap();
    assert_limit(set(&setup.scope, "key", &[0; 965]).await, "store-bytes");
    settle(&setup.scope, &due(&setup.scope).await[0], None)
        .await
        .unwrap();
    set(&setup.scope, "key", &[0; 965]).await.unwrap();
}
