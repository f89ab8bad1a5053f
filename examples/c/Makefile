# make                                                     for this machine
# make TARGET=aarch64-linux-gnu CC=aarch64-linux-gnu-gcc   for an ARM64 server

TILEX = tilex
CFLAGS = -std=c99 -O2 -Wall -Wextra -Werror -pthread

embed: main.c embed.o
	$(CC) $(CFLAGS) $^ -o $@

# This writes embed.h too. The row length and eps are fixed now; the other dims stay arguments.
embed.o: embed.tile
	"$(TILEX)" compile $< --set N=64 --set eps=1e-6 $(if $(TARGET),--target $(TARGET)) --emit obj -o $@
