//! Kernels with many tensors: every pair is checked, by code that does not grow with the pairs.

use crate::folder::Folder;
use crate::support::{BACKENDS, System, export, succeed};
use tilex::Backend;

/// `y0 = x0 + 0`, `y1 = x1 + 1`, and so on. The last pair is of another dtype.
fn pairs(count: usize) -> String {
    let parameters = (0..count).map(|at| {
        let dtype = if at + 1 == count { "i32" } else { "f32" };
        format!("x{at}: {dtype}[N], y{at}: Out[{dtype}[N]]")
    });
    let body: String = (0..count).map(|at| format!("    y{at}[...] = x{at} + {at}\n")).collect();
    format!("def k({}):\n{body}", parameters.collect::<Vec<_>>().join(", "))
}

#[test]
fn code_grows_with_the_tensors_and_not_with_their_pairs() {
    let options = System::Host.options(Backend::Cranelift);
    let [small, large] = [8, 32].map(|count| export(&pairs(count), &options).bytes().len());
    assert!(large < 5 * small, "{small} and {large} bytes");
}

#[test]
fn any_two_of_many_tensors_are_held_apart() {
    // So many that an output's permissions take two words.
    const COUNT: usize = 66;
    let arguments = Vec::from_iter((0..2 * COUNT).map(|at| format!("p[{at}]"))).join(", ");
    let program = format!(
        "#include \"k.h\"
        enum {{ TENSORS = 2 * {COUNT} }};
        static char memory[1 << 16] __attribute__((aligned(64)));
        static float data[TENSORS][4];
        /* Calls the kernel with tensor `moved` at `to`. */
        static int32_t call(int moved, void *to) {{
            void *p[TENSORS];
            for (int i = 0; i < TENSORS; i++) p[i] = i == moved ? to : data[i];
            return k({arguments}, 2, memory);
        }}
        int main(void) {{
            for (int a = 0; a < TENSORS; a++) {{
                if (call(a, memory + 64) != TILEX_ERROR_OVERLAP) return 1;
                for (int b = 0; b < TENSORS; b++) {{
                    int outputs = a % 2 + b % 2, alike = (a < TENSORS - 2) == (b < TENSORS - 2);
                    if (a == b) continue;
                    if (call(a, data[b] + 2) != TILEX_OK) return 2;
                    if (call(a, data[b] + 1) != (outputs ? TILEX_ERROR_OVERLAP : TILEX_OK)) return 3;
                    int allowed = outputs == 0 || (outputs == 1 && alike);
                    if (call(a, data[b]) != (allowed ? TILEX_OK : TILEX_ERROR_OVERLAP)) return 4;
                }}
            }}
            /* y1 is x64, which must be read before it is written. */
            data[2][0] = 10, data[128][0] = 1000;
            return call(3, data[128]) || data[128][0] != 11 || data[129][0] != 1064 ? 5 : 0;
        }}\n"
    );
    for backend in BACKENDS {
        let folder = Folder::new();
        export(&pairs(COUNT), &System::Host.options(backend)).save(folder.path("k.o")).unwrap();
        folder.write("main.c", &program);
        System::Host.build(&folder, ["main.c", "k.o"]);
        succeed(&mut System::Host.launcher(&folder));
    }
}
