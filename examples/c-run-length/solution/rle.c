#include <stdio.h>

int main(void) {
    int previous = getchar();

    while (previous != EOF) {
        unsigned long length = 1;
        int next;

        while ((next = getchar()) == previous)
            length++;
        printf("%lu%c", length, previous);
        previous = next;
    }
    return 0;
}
