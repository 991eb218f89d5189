/* Runs the static library, and exits 0 if its message arrived. */

#include <stdbool.h>

bool rerail_exchange(void);

int main(void) {
    return rerail_exchange() ? 0 : 1;
}
