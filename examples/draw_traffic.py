"""Draws traffic.mp4: a fixed camera's view of a road, which a red car and then a blue one cross."""

from pathlib import Path

import av
from PIL import Image, ImageDraw

RATE, SECONDS = 4, 12
CARS = [(2, "#d21f1f"), (8, "#1f4fd2")]  # when each appears


def draw_car(pen: ImageDraw.ImageDraw, x: float, colour: str) -> None:
    pen.polygon([(x + 50, 225), (x + 85, 178), (x + 185, 178), (x + 225, 225)], fill=colour)
    pen.polygon([(x + 68, 222), (x + 92, 187), (x + 130, 187), (x + 130, 222)], fill="#d8eefc")
    pen.polygon([(x + 140, 222), (x + 140, 187), (x + 180, 187), (x + 208, 222)], fill="#d8eefc")
    pen.rounded_rectangle((x, 222, x + 280, 278), 16, fill=colour)
    pen.ellipse((x + 262, 232, x + 278, 246), fill="#ffe680")
    for wheel in (x + 60, x + 215):
        pen.circle((wheel, 280), 27, fill="#151515")
        pen.circle((wheel, 280), 12, fill="#c8c8c8")


def draw(second: float) -> Image.Image:
    image = Image.new("RGB", (640, 360), "#a8d8f8")
    pen = ImageDraw.Draw(image)
    pen.circle((570, 50), 28, fill="#ffd94a")
    pen.rectangle((0, 170, 640, 360), fill="#62a84c")
    for x in (70, 330):
        pen.rectangle((x - 7, 120, x + 7, 190), fill="#6b4423")
        pen.circle((x, 100), 42, fill="#2d7a34")
    pen.rectangle((0, 235, 640, 335), fill="#66666c")
    for x in range(10, 640, 90):
        pen.rectangle((x, 283, x + 48, 288), fill="white")
    for start, colour in CARS:
        draw_car(pen, 360 * (second - start), colour)
    return image


def main() -> None:
    with av.open(Path(__file__).with_name("traffic.mp4"), "w") as video:
        stream = video.add_stream("h264", RATE, width=640, height=360)
        for number in range(RATE * SECONDS):
            video.mux(stream.encode(av.VideoFrame.from_image(draw(number / RATE))))
        video.mux(stream.encode())


if __name__ == "__main__":
    main()
