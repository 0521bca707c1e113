"""Names of everyday things. An open-vocabulary detector keeps the boxes that best fit any of them.

They only choose and label the boxes. A thing that is not listed still resembles one that is, and is kept as that.
"""

THINGS = [
    name.strip()
    for name in """
    person, man, woman, child, face, hand, leg, eye, ear, dog, cat, horse, cow, sheep, goat, pig, elephant, bear,
    zebra, giraffe, deer, lion, monkey, rabbit, bird, duck, chicken, fish, turtle, insect, butterfly, animal, horn,
    wing, tail, car, truck, bus, van, train, train car, bicycle, motorcycle, boat, sail, airplane, engine, wheel,
    headlight, license plate, cart, tractor, traffic light, street sign, street light, pole, fire hydrant,
    parking meter, traffic cone, bench, fence, flag, tent, umbrella, building, house, tower, bridge, window, door,
    roof, column, arch, stairs, statue, tree, bush, flower, leaf, potted plant, rock, cloud, mountain, chair, couch,
    stool, table, desk, bed, pillow, blanket, curtain, rug, shelf, cabinet, drawer, handle, mirror, picture, poster,
    lamp, light, candle, fan, clock, vase, basket, box, bucket, trash can, barrel, toilet, sink, faucet, bathtub,
    towel, toilet paper, toothbrush, refrigerator, oven, microwave, toaster, blender, kettle, pot, pan, plate, bowl,
    cup, glass, bottle, can, jar, fork, knife, spoon, napkin, tray, apple, orange, banana, lemon, strawberry, grape,
    tomato, carrot, broccoli, potato, onion, pepper, mushroom, egg, bread, sandwich, hot dog, pizza, slice, meat,
    cake, donut, cookie, candy, food, television, monitor, laptop, keyboard, computer mouse, phone, remote control,
    camera, speaker, button, cable, book, paper, pen, scissors, tool, screw, coin, key, card, letter, logo, hat,
    helmet, glasses, tie, shirt, jacket, dress, trousers, shoe, glove, watch, ring, backpack, handbag, suitcase, bag,
    ball, bat, racket, frisbee, kite, balloon, skateboard, surfboard, ski, snowboard, paddle, net, guitar, toy,
    teddy bear, doll, pipe, ladder, tile, object
    """.split(",")
]
