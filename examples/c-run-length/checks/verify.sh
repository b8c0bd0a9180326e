# The compiler reads the worker's text, so it too runs in the subject: there, an #include of this
# file finds nothing. The answers stay here, and are compared here.
set -eu
harness-subject cc -o rle rle.c

expect() {
    got=$(printf %s "$1" | harness-subject ./rle)
    [ "$got" = "$2" ] || { echo "wanted $2, got $got"; exit 1; }
}

expect "" ""
expect "q" "1q"
expect "wwwwxyyyzz" "4w1x3y2z"
expect "$(printf %0731d 0 | tr 0 k)m" "731k1m"
