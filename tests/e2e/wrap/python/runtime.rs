//! What a Python server finds in the sandbox, apart from the network.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt as _,
};

use serde_json::{Value, json};

use super::{begin, failure, out, probe, run};
use crate::{
    harness::{Folder, LATEST_HANDSHAKE},
    network::peer::assert_has,
};

#[tokio::test]
async fn libraries_are_imported_ahead_and_in_the_sandbox() {
    let mut host = probe().stdio().await;
    let seen = "import probe_snapshot as it\n\
        out = it.PLATFORM, it.FOLDERS, it.IMPORTED_AT";
    let first = run(&mut host, seen).await;
    let kept = "names = list(sys.modules)\n\
        out = names.index('mcp.server') < names.index('vivarium_server')";
    assert_eq!(run(&mut host, kept).await, true, "mcp was imported again");
    assert_eq!((&first[0], &first[1]), (&json!("wasi"), &json!([])));
    assert_eq!(run(&mut *probe().stdio().await, seen).await, first);
}

#[tokio::test]
async fn a_library_keeps_no_variable_and_no_chance_from_the_snapshot() {
    let seen = "import random\n\
        out = probe_settings.REGION, probe_identity.NAME, random.random(), sys.argv, \
        probe_lottery.TICKET";
    let plain = run(&mut *probe().stdio().await, seen).await;
    let told = probe().flags(&["--env", "PROBE_REGION=north", "--", "a b"]);
    let told = run(&mut *told.stdio().await, seen).await;
    assert_eq!((&plain[0], &told[0]), (&Value::Null, &json!("north")));
    assert!(plain[1] != told[1] && plain[2] != told[2], "{plain} {told}");
    assert_ne!(plain[4], told[4]);
    assert_eq!(told[3], json!(["python-probe", "a b"]));
}

#[tokio::test]
async fn threads_pools_and_timers_run() {
    let mut host = probe().stdio().await;
    for (code, expected) in [
        ("out = await asyncio.to_thread(pow, 2, 5)", json!(32)),
        (
            "with concurrent.futures.ThreadPoolExecutor(2) as pool:\n \
             out = list(pool.map(abs, [-1, -2, -3]))",
            json!([1, 2, 3]),
        ),
        (
            "out = []; thread = threading.Thread(target=out.append, args=[1])\n\
             thread.start(); thread.join()",
            json!([1]),
        ),
        (
            "rung = threading.Event(); threading.Timer(0.01, rung.set).start()\n\
             out = await asyncio.to_thread(rung.wait, 60)",
            json!(true),
        ),
        (
            "loop = asyncio.new_event_loop()\n\
             threading.Thread(target=loop.run_forever, daemon=True).start()\n\
             out = asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01, 7), loop).result(60)",
            json!(7),
        ),
    ] {
        assert_eq!(run(&mut host, code).await, expected, "{code}");
    }
}

#[tokio::test]
async fn a_call_that_waits_holds_up_no_other_and_can_be_cancelled() {
    let mut host = probe().stdio().await;
    run(&mut host, "kept['rung'] = threading.Event()").await;
    let code = json!({"code": "out = kept['rung'].wait(60)"});
    let waiting = host.start_call("run_in_thread", code).await;
    run(&mut host, "await asyncio.sleep(0.01); kept['rung'].set()").await;
    assert_eq!(out(&host.reply(waiting).await), true);

    let code = "print('began', file=sys.stderr)\n\
        try: await asyncio.sleep(600)\n\
        finally: print('ended', file=sys.stderr)";
    let sleeping = begin(&mut host, code).await;
    host.process.wait_for_log("began").await;
    let cancelled = json!({"requestId": sleeping});
    host.notify("notifications/cancelled", cancelled).await;
    host.process.wait_for_log("ended").await;
}

#[tokio::test]
async fn a_tool_can_ask_its_user() {
    let mut host = probe().spawn_stdio();
    let able = json!({"elicitation": {}});
    host.initialize_with(LATEST_HANDSHAKE, able).await;
    let code = "import pydantic\n\
        answer = await context.elicit('Who?', pydantic.create_model('Name', name=str))\n\
        out = answer.data.name";
    let call = begin(&mut host, code).await;
    let question = host.next("elicitation/create").await;
    let answer = json!({"action": "accept", "content": {"name": "Zoë"}});
    host.answer(&question["id"], answer).await;
    assert_eq!(out(&host.reply(call).await), "Zoë");
}

#[tokio::test]
async fn large_messages_pass_whole() {
    let mut host = probe().stdio().await;
    let text = "é".repeat(200_000);
    assert!(run(&mut host, &format!("out = '{text}'")).await == text);
}

#[tokio::test]
async fn it_has_its_folders_a_home_and_a_time_zone() {
    let folder = Folder::with(&[("note", "tide")]);
    let dir = folder.path().canonicalize().unwrap();
    let dir = dir.to_str().unwrap();
    let run_flags = ["--dir", &format!("{dir}:rw"), "--env", "TZ=Asia/Kolkata"];
    let mut host = probe().flags(&run_flags).stdio().await;
    let code = format!(
        "import pathlib, shutil, sqlite3, tempfile\n\
         home, given = pathlib.Path.home(), pathlib.Path('{dir}').resolve(strict=True)\n\
         shutil.copy2(given / 'note', home)\n\
         with tempfile.TemporaryDirectory() as scratch:\n \
         shutil.copy(home / 'note', scratch); shutil.move(scratch + '/note', given / 'copy')\n\
         database = sqlite3.connect(home / 'data.db'); database.execute('create table t (a)')\n\
         out = sorted(os.listdir(home)), str(datetime.datetime.fromtimestamp(0))"
    );
    let expected = json!([["data.db", "note"], "1970-01-01 05:30:00"]);
    assert_eq!(run(&mut host, &code).await, expected);
    assert_eq!(folder.read("copy"), "tide");
    let elsewhere = failure(&mut host, "open('/etc/hostname')").await;
    assert_has(&elsewhere, &["FileNotFoundError"]);
}

#[tokio::test]
async fn what_it_writes_beside_its_code_is_kept_in_its_home() {
    let mut host = probe().stdio().await;
    let code = "import pathlib, sqlite3\n\
        own = pathlib.Path(__file__).parent\n\
        own.mkdir(exist_ok=True); (own / 'logs').mkdir(); (own / 'logs/new').write_text('tide')\n\
        os.replace(own / 'logs/new', own / 'logs/old')\n\
        sqlite3.connect(own / 'data.db').execute('create table t (a)')\n\
        assert {'logs', 'natives.py'} <= {*os.listdir(own)} & {it.name for it in own.iterdir()}\n\
        out = (own / 'logs/old').read_text(), sorted(os.listdir('/home/server/.packages/probe'))";
    assert_eq!(
        run(&mut host, code).await,
        json!(["tide", ["data.db", "logs"]])
    );
    assert_has(
        &failure(&mut host, "open(__file__, 'w')").await,
        &["Read-only"],
    );
}

#[tokio::test]
async fn it_has_the_data_of_its_package_but_for_what_git_ignores() {
    let mut host = probe().stdio().await;
    let code = "data = os.path.dirname(__file__) + '/data'\n\
        kept['tides'] = sqlite3.connect(data + '/tides.db')\n\
        out = os.listdir(data), kept['tides'].execute('select * from tides').fetchall()";
    let expected = json!([["tides.db"], [["high"]]]);
    assert_eq!(run(&mut host, code).await, expected);
    let written = failure(&mut host, "kept['tides'].execute('drop table tides')").await;
    assert_has(&written, &["readonly"]);
}

#[tokio::test]
async fn open_files_and_queued_jobs_are_finished_as_it_exits() {
    let folder = Folder::empty();
    let dir = folder.path().canonicalize().unwrap();
    let given = format!("{}:rw", dir.display());
    let mut host = probe().flags(&["--dir", &given]).stdio().await;
    let code = format!(
        "os.chdir({dir:?}); log = kept['log'] = open('log', 'w'); log.write('early ')\n\
         import atexit; atexit.register(log.write, ' last')\n\
         concurrent.futures.ThreadPoolExecutor().submit(lambda: (time.sleep(0.05), log.write('late')))"
    );
    run(&mut host, &code).await;
    host.close().await;
    assert_eq!(folder.read("log"), "early late last");
}

#[tokio::test]
async fn what_no_sandbox_has_fails_by_name() {
    let mut host = probe().stdio().await;
    for (code, lacking) in [
        (
            "subprocess.run(['git', 'log'])",
            "subprocesses: the server tried to run git",
        ),
        ("await asyncio.create_subprocess_exec('ls')", "subprocesses"),
        ("socket.create_server(('127.0.0.1', 0))", "listening ports"),
        ("socket.socket(type=socket.SOCK_DGRAM)", "UDP"),
        ("import ctypes; ctypes.CDLL('libc.so')", "module ctypes"),
        (
            "import mmap; mmap.mmap(-1, 2 * mmap.PAGESIZE)",
            "module mmap",
        ),
    ] {
        let message = format!("The sandbox has no {lacking}");
        assert_has(&failure(&mut host, code).await, &[&message]);
        host.process.wait_for_log(&message).await;
    }
}

#[tokio::test]
async fn files_have_their_true_permissions() {
    let folder = Folder::with(&[("seen", "")]);
    let dir = folder.path().canonicalize().unwrap();
    fs::set_permissions(dir.join("seen"), Permissions::from_mode(0o640)).unwrap();
    let given = format!("{}:rw", dir.display());
    let mut host = probe().flags(&["--dir", &given]).stdio().await;
    let code = format!(
        "os.chdir({dir:?})\n\
         os.close(os.open('made', os.O_CREAT | os.O_WRONLY, 0o600))\n\
         open('named', 'w').close(); os.chmod('named', 0o750)\n\
         with open('held', 'w') as file: os.fchmod(file.fileno(), 0o604)\n\
         out = os.stat('seen').st_mode"
    );
    assert_eq!(run(&mut host, &code).await, 0o100640);
    for (name, mode) in [("made", 0o600), ("named", 0o750), ("held", 0o604)] {
        let found = fs::metadata(dir.join(name)).unwrap().permissions();
        assert_eq!(found.mode() & 0o777, mode, "{name}");
    }
}

#[tokio::test]
async fn endless_recursion_is_an_error_and_not_the_end() {
    let mut host = probe().stdio().await;
    let endless = failure(&mut host, "def f(): f()\nf()").await;
    assert_has(&endless, &["RecursionError"]);
    // The traceback quotes the probe's source.
    host.process.wait_for_log("if pending := eval(").await;
}
