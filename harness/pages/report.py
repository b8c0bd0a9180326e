"""The earlier home of `Painter`."""

from harness.pages.terminal import Painter as Painter
