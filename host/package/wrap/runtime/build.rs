fn main() {
    let arguments = [
        "--component-type=wit",
        "-zstack-size=4194304",
        // The tools call these before the runtime is a plugin.
        "--export=keep",
        "--export=boot",
        "--export=compile",
        "--compress-relocations",
        // WASI's C library knows no time zones.
        "--wrap=localtime_r",
    ];
    for argument in arguments {
        println!("cargo::rustc-link-arg={argument}");
    }
    println!("cargo::rerun-if-changed=wit");
}
