"""Diagnose the refund agent of demo.py on a real model, then grade fixes for it."""

from demo import overpayment

OWN = {"paid_amount": "Refund exactly the amount that the customer paid."}


def main() -> None:
    with overpayment(__doc__) as point:
        report = point.ablate(concurrency=2)
        print(report, report.fix(OWN), sep="\n\n")


if __name__ == "__main__":
    main()
