"""Repeat both papers' experiments in simulation: write the plots of docs/papers.md and print its tables."""

from pathlib import Path

from bench.common.speech import create_parser, read_voice
from bench.papers import first_paper, second_paper
from bench.papers.figures import RATE

VOICE_COUNT = 6  # which make the first paper's 30 pairs


def main() -> None:
    parser = create_parser("papers", __doc__)
    parser.add_argument("music", type=Path, help="an audio file, such as a drum loop")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[2] / "docs" / "images")
    parser.add_argument("--paper", type=int, choices=[1, 2], help="only this one")
    arguments = parser.parse_args()
    if not arguments.music.is_file():
        parser.error(f"there is no file {arguments.music}")
    voices = [read_voice(path, RATE) for path in arguments.speech[:VOICE_COUNT]]
    arguments.output.mkdir(parents=True, exist_ok=True)
    if arguments.paper != 2:
        first_paper.reproduce_results(voices, arguments.output)
    if arguments.paper != 1:
        second_paper.reproduce_results(voices, read_voice(arguments.music, RATE), arguments.output)


main()
