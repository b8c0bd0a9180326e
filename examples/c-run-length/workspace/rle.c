#include <stdio.h>

int main(void) {
    int previous = EOF, next;
    unsigned char length = 0;

    while ((next = getchar()) != EOF) {
        if (next != previous && length > 0) {
            printf("%d%c", length, previous);
            length = 0;
        }
        previous = next;
        length++;
    }
    return 0;
}
